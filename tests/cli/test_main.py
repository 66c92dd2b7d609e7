"""The small commands, and how the process ends."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

import tensorcore as tc
from tensorcore._models.comparison import Comparison

COMMAND = [sys.executable, "-m", "tensorcore"]


def facts(text):
    pairs = (line.split("  ", 1) for line in text.splitlines() if "  " in line)
    return {label: fact.strip() for label, fact in pairs}


def test_info(cli):
    with tc.policy(threads=1):
        out = cli.output("info")
        assert tc.current_policy().explain() in out
    assert facts(out)["instruction set"].startswith(tc.instruction_set())
    assert facts(out)["threads"] == "1"
    assert facts(out)["devices"].startswith("cpu")


def test_dtypes_lists_and_describes_every_format(cli):
    listing = cli.output("dtypes")
    for format in tc.dtypes():
        assert format.name in listing
        assert facts(cli.output("dtypes", format.name))["bits"] == str(format.bits)


def test_dtypes_of_one_name(cli):
    assert facts(cli.output("dtypes", "E4M3FN"))["largest"] == "448.0"
    assert facts(cli.output("dtypes", "fp4"))["magnitudes"] == "0, 0.5, 1, 1.5, 2, 3, 4, 6"
    laned = facts(cli.output("dtypes", "int4x32"))
    assert (laned["lanes"], laned["lowest"]) == ("32", "-8")
    assert "ambiguous" in cli.refusal("dtypes", "fp8")


@pytest.mark.parametrize("arguments", [["compar"], ["info", "x"], ["compare", "--rounding", "x"]])
def test_bad_arguments(cli, arguments):
    assert "--help" in cli.refusal(*arguments)


def test_no_command_prints_help(cli):
    assert "compare" in cli.output()


def test_an_interrupt_is_one_line(cli, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Comparison, "measure", interrupt)
    assert cli.run("compare") == (130, "", "tensorcore: interrupted\n")


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "dtypes"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_gets_a_progress_bar_and_stdout_stays_clean():
    ours, theirs = pty.openpty()
    arguments = [*COMMAND, "compare", "--formats", "bf16", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=theirs, env=environment) as job:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        assert job.stdout.read().startswith(b"{")
    assert b"Comparing" in shown and b"100%" in shown


def test_dtypes_of_schemes(cli):
    assert all(scheme.name in cli.output("dtypes") for scheme in tc.schemes())
    assert facts(cli.output("dtypes", "NVFP4"))["bits"] == "4.5"
    assert facts(cli.output("dtypes", "uint4:64:bf16:zero_point"))["bits"] == "4.5"
    assert facts(cli.output("dtypes", "int8:row"))["block"] == "row"
