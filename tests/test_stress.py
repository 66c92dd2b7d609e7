"""Each scenario of stress.py, in a process of its own. STRESS_LENGTH=100 makes them long."""

import os
import subprocess
import sys

import pytest
import stress

LENGTH = int(os.environ.get("STRESS_LENGTH", "1"))


def run(*arguments):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600 * LENGTH)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("scenario", stress.SCENARIOS)
def test_scenario(scenario):
    if scenario == "failed_allocations" and "libasan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("AddressSanitizer stops the process when its own mappings are refused")
    run(stress.__file__, scenario, str(LENGTH))


def test_exit_while_torch_and_jax_hold_our_tensors():
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    script = """
import jax.numpy, torch, tensorcore as tc
theirs = [share(tc.ones(1 << 20)) for share in (torch.from_dlpack, jax.numpy.from_dlpack)]
torch.held = ours = [tc.from_dlpack(array) for array in theirs]
ours += [ours, theirs, torch.from_dlpack(ours[0]), theirs[1] @ theirs[1]]
"""
    run("-c", script)
