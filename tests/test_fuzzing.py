"""A few seeded seconds of fuzz.py."""

import subprocess
import sys

import fuzz
import pytest


@pytest.mark.parametrize("target", fuzz.NAMES)
def test_inputs_give_a_result_or_a_clean_error(target):
    command = [sys.executable, fuzz.__file__, target, "--inputs", "1500"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith(f"{target}: 1500 inputs")
