"""KL from the original model, of our calibrated GGUF files and of llama.cpp's with an imatrix.

    python -m bench.quality CALIBRATION.txt HELD_OUT.txt FOLDER --plot docs/kl.png

llama.cpp's programs are taken from PATH, and should be built for this processor with a BLAS. FOLDER
keeps every file and figure, and a step whose figures are there is not run again.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from huggingface_hub import snapshot_download

CASES = [
    "HuggingFaceTB/SmolLM2-135M=q4_0,iq4_nl",
    "HuggingFaceTB/SmolLM2-360M-Instruct=q4_0,iq4_nl",
    "openai-community/gpt2=q4_k,q3_k",
]
# The smallest of llama.cpp's mixes of each type. With our embedding, none is smaller than ours.
MIXES = {"q2_k": "Q2_K", "q3_k": "Q3_K_S", "q4_k": "Q4_K_S", "q5_k": "Q5_K_S"}
CONTEXT = 512
TENSORCORE = (sys.executable, "-m", "tensorcore")


def step(record, *command):
    """The output, times and peak memory of a command, which are kept in the file `record`."""
    if not record.exists():
        start, piped = time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(list(map(str, command)), errors="replace", **piped) as child:
            output = child.stdout.read()
            _, status, used = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"{command[0]} failed:\n{output[-2000:]}")
        times = {"seconds": time.perf_counter() - start, "cpu": used.ru_utime + used.ru_stime}
        record.write_text(json.dumps({**times, "peak": used.ru_maxrss << 10, "output": output}))
    return json.loads(record.read_text())


def measure(name, formats, options):
    """A row for each format, with a file's figures under each method's name."""
    model = snapshot_download(name, allow_patterns=["*.json", "merges.txt", "model.safetensors"])
    folder = options.folder / name.rpartition("/")[2]
    folder.mkdir(parents=True, exist_ok=True)
    original, logits, imatrix = (folder / each for each in ("f16.gguf", "logits", "imatrix.gguf"))
    running = ("-c", CONTEXT, "-b", CONTEXT, "-t", options.threads, "--fit", "off")
    judging = ("llama-perplexity", *running, "--kl-divergence-base", logits)
    step(folder / "f16.json", *TENSORCORE, "convert", model, original, "--to", "float16")
    step(folder / "logits.json", *judging, "-m", original, "-f", options.held_out)
    collecting = ("llama-imatrix", *running, "--no-ppl", "-f", options.calibration)
    collected = step(folder / "imatrix.json", *collecting, "-m", original, "-o", imatrix)

    def figures(path, *steps):
        judged = step(path.with_suffix(".kl.json"), *judging, "--kl-divergence", "-m", path)
        kl, error = re.search(r"Mean\s+KLD:\s+(\S+) ±\s+(\S+)", judged["output"]).groups()
        times = {clock: sum(each[clock] for each in steps) for clock in ("seconds", "cpu")}
        sizes = {"bytes": path.stat().st_size, "peak": max(each["peak"] for each in steps)}
        return {"kl": float(kl), "error": float(error), **sizes, **times}

    for format in formats:
        row = {"model": folder.name, "format": format}
        path = folder / f"{format}-llama.gguf"
        quantizing = ("llama-quantize", "--imatrix", imatrix, "--token-embedding-type", "q8_0")
        files = (original, path, MIXES.get(format, format.upper()), options.threads)
        made = step(path.with_suffix(".json"), *quantizing, *files)
        row["llama.cpp"] = figures(path, collected, made)
        for method in options.methods:
            path = folder / f"{format}-{method}.gguf"
            data = imatrix if method == "imatrix" else options.calibration
            converting = (*TENSORCORE, "convert", model, path, "--to", format, f"--{method}", data)
            made = step(path.with_suffix(".json"), *converting)
            row[method] = figures(path, *[collected] * (method == "imatrix"), made)
            assert row[method]["bytes"] <= row["llama.cpp"]["bytes"], "the peer's file is smaller"
        yield row


def print_table(rows, methods):
    heads = "Model, Format, Made by, MB, KL, KL ratio, Seconds, CPU seconds, CPU ratio, Peak MB"
    print("|", heads.replace(",", " |"), "|")
    print("|---" * 10 + "|")
    for row in rows:
        peer = row["llama.cpp"]
        for method in ("llama.cpp", *methods):
            own, label = row[method], method if method == "llama.cpp" else f"`--{method}`"
            print(
                f"| {row['model']} | {row['format']} | {label} | {own['bytes'] / 1e6:.1f} "
                f"| {own['kl']:.4f} ± {own['error']:.4f} | {own['kl'] / peer['kl']:.2f} "
                f"| {own['seconds']:.0f} | {own['cpu']:.0f} | {own['cpu'] / peer['cpu']:.2f} "
                f"| {own['peak'] / 1e6:.0f} |"
            )


def draw(rows, methods, path):
    from matplotlib.figure import Figure

    models = list(dict.fromkeys(row["model"] for row in rows))
    figure = Figure(figsize=(3.4 * len(models), 3.4), layout="constrained")
    styles = {
        "llama.cpp": ("llama-quantize --imatrix", "#777777", "s"),
        "imatrix": ("tensorcore convert --imatrix", "#e69f00", "^"),
        "calibrate": ("tensorcore convert --calibrate", "#0072b2", "o"),
    }
    for axes, model in zip(figure.subplots(1, len(models), squeeze=False)[0], models, strict=True):
        own = [row for row in rows if row["model"] == model]
        for method in ("llama.cpp", *methods):
            label, colour, marker = styles[method]
            points = [(row[method]["bytes"] / 1e6, row[method]["kl"]) for row in own]
            axes.scatter(*zip(*points, strict=True), color=colour, marker=marker, label=label)
            for row, point in zip(own, points, strict=True):
                side, align = (-6, "right") if method == "llama.cpp" else (6, "left")
                place = {"xytext": (side, -3), "textcoords": "offset points", "ha": align}
                axes.annotate(row["format"].upper(), point, color=colour, fontsize=8, **place)
        sizes = [row["llama.cpp"]["bytes"] / 1e6 for row in own]
        axes.set(title=model, xlabel="file size (MB)", xlim=(0.9 * min(sizes), 1.1 * max(sizes)))
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_ylabel("KL divergence (lower is better)")
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("calibration", "held_out", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="ORG/NAME=FORMAT,...")
    methods = ["imatrix", "calibrate"]
    parser.add_argument("--methods", nargs="*", choices=methods, default=methods[1:])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    for pool in ("TENSORCORE", "OMP", "MKL", "OPENBLAS"):
        os.environ[f"{pool}_NUM_THREADS"] = str(options.threads)
    rows = []
    for case in options.cases:
        name, _, formats = case.partition("=")
        rows += measure(name, formats.split(","), options)
    print_table(rows, options.methods)
    if options.plot:
        draw(rows, options.methods, options.plot)


if __name__ == "__main__":
    main()
