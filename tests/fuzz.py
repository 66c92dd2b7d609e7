"""Fuzzes the parsers: `python tests/fuzz.py [TARGET...]`. See docs/reliability.md."""

import argparse
import faulthandler
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import nullcontext
from pathlib import Path

NAMES = ("names", "safetensors", "gguf", "weights", "models", "npy", "pickles")
INPUT_BYTES = 96
# Processor time, so that a busy machine neither fails an input nor shortens a run.
SECONDS_PER_INPUT = 2
EXTRA_MEMORY = 256 << 20


class Overrun(BaseException):
    pass


def overrun(*_):
    raise Overrun(f"one input took over {SECONDS_PER_INPUT} s")


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


class Run:
    """Tries inputs on one target, and prints the first that fails in each place."""

    def __init__(self, name, folder, options):
        from fuzz_mutations import Choices
        from fuzz_targets import TARGETS

        target = TARGETS[name](folder)
        self.parse = lambda data: target(Choices(data))
        self.name, self.options, self.inputs, self.faults = name, options, 0, set()
        self.deadline = time.process_time() + options.seconds
        self.memory_limit = peak_memory() + EXTRA_MEMORY

    def attempt(self, data):
        self.inputs += 1
        signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_INPUT)
        try:
            self.parse(data)
            if peak_memory() > self.memory_limit:
                self.memory_limit = peak_memory()
                raise Overrun(f"memory grew to {peak_memory():,} bytes")
        except (Exception, Overrun) as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            place = type(error), last.filename, last.lineno
            if place not in self.faults:
                self.faults.add(place)
                print(f"FAULT: python tests/fuzz.py {self.name} --replay {data.hex()}")
                print("".join(line[:400] for line in traceback.format_exception(error, limit=-4)))
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    def is_over(self):
        return self.inputs == self.options.inputs or time.process_time() > self.deadline

    def report(self):
        spent = f"{time.process_time():.0f} s of processor time"
        print(f"{self.name}: {self.inputs} inputs, {spent}, {len(self.faults)} faults")
        return bool(self.faults)


def fuzz(name, folder, options):
    if options.guided:
        import atheris
    with atheris.instrument_imports(include=["tensorcore"]) if options.guided else nullcontext():
        run = Run(name, folder, options)

    def guided_attempt(data):
        run.attempt(data)
        if run.is_over():
            os._exit(run.report())  # libFuzzer never returns

    if options.replay is not None:
        run.attempt(bytes.fromhex(options.replay))
    elif options.guided:
        flags = [f"-seed={options.seed + 1}", f"-max_len={INPUT_BYTES}", "-len_control=0"]
        flags += ["-verbosity=0", "-report_slow_units=1200", f"-artifact_prefix={folder}/"]
        atheris.Setup([sys.argv[0], *flags], guided_attempt)
        atheris.Fuzz()
    else:
        source = random.Random(options.seed)
        while not run.is_over():
            run.attempt(source.randbytes(INPUT_BYTES))
    return run.report()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=NAMES, help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--seconds", type=float, default=600, help="of processor time, for each")
    parser.add_argument("--inputs", type=int, help="stop after this many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--guided", action="store_true", help="by coverage; needs atheris")
    parser.add_argument("--replay", metavar="HEX", help="try this one input")
    options = parser.parse_args()

    faulthandler.enable()
    signal.signal(signal.SIGPROF, overrun)
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    failed = False
    for name in options.targets:
        # Formats stay registered, so each target gets a process of its own.
        with tempfile.TemporaryDirectory() as folder:
            if (child := os.fork()) == 0:
                warnings.simplefilter("ignore")
                try:
                    os._exit(fuzz(name, Path(folder), options))
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
            failed |= os.waitpid(child, 0)[1] != 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
