"""Every Python example in the manual runs, a page at a time, in a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tensorcore as tc

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CUDA_PAGE = ROOT / "docs" / "cuda.md"


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def test_the_cuda_examples_run(gpu):
    """In this process, whose GPU may be emulated."""
    (example,) = examples(CUDA_PAGE)
    exec(example, {})


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page != CUDA_PAGE], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(examples(page)), "utf-8")
    environment = os.environ | {"PYTHONPATH": str(Path(tc.__file__).parents[1])}
    subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, check=True, timeout=300)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
