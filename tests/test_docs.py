"""The manual's examples run, and the links, paths and variables that it names are real."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tensorcore as tc

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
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
    if page.name == "torch.md":
        pytest.importorskip("torch")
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


def missing_paths(text):
    """A path starts at the repository's root or the package's. A part in capitals is a wildcard."""
    prefix = r"(?:tensorcore|tests|bench|docs|examples|\.ci|_[a-z]+)"
    for path in re.findall(rf"(?<![\w/.~-]){prefix}/[\w/.*{{}},-]*", text):
        head, *rest = re.split(r"[{}]", path.rstrip(".,/"))
        for name in [head + part + rest[1] for part in rest[0].split(",")] if rest else [head]:
            pattern = re.sub(r"[A-Z]{3,}", "*", name)
            if not any(any(root.glob(pattern)) for root in (ROOT, ROOT / "tensorcore")):
                yield name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_paths_exist(page):
    assert list(missing_paths(page.read_text("utf-8"))) == []


def test_the_search_for_missing_paths_finds_them():
    text = "`_ops/FAMILY/`, `_cpu/`, tests/run, `tests/test_{docs,nothing}.py` and bench/gone.py."
    assert list(missing_paths(text)) == ["_cpu", "tests/test_nothing.py", "bench/gone.py"]


def test_one_table_has_every_environment_variable():
    sources = [
        ROOT / "setup.py",
        *ROOT.glob("tensorcore/**/*.py"),
        *ROOT.glob("tensorcore/**/*.pyx"),
    ]
    code = "".join(source.read_text("utf-8") for source in sources)
    read = {*re.findall(r"TENSORCORE_\w+", code), *re.findall(r'environ\S*[(\[]"(\w+)"', code)}
    table = (ROOT / "docs" / "environment.md").read_text("utf-8")
    listed = set(re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE))
    assert read <= listed
    assert {name for name in listed if name.startswith("TENSORCORE_")} <= read
