"""`hf://` addresses. A folder stands for the Hub, so that nothing is fetched."""

import json
import shutil
import sys
from fnmatch import fnmatch
from pathlib import Path
from types import SimpleNamespace

import pytest
from tiny_models import write_model

import tensorcore as tc

pytestmark = pytest.mark.cpu_only


class Hub:
    """The two functions of huggingface_hub that are used."""

    def __init__(self, folder):
        self.remote, self.cache = folder / "remote", folder / "cache"
        self.failure = self.revision = None

    def list_repo_files(self, name, revision):
        if self.failure:
            raise self.failure
        assert name == "org/name"
        return names_in(self.remote)

    def snapshot_download(self, name, revision, allow_patterns, local_files_only=False):
        self.revision = revision
        if local_files_only and not self.cache.exists():
            raise FileNotFoundError("not in the cache")
        for file in [] if local_files_only else self.list_repo_files(name, revision):
            if any(fnmatch(file, pattern) for pattern in allow_patterns):
                (self.cache / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.remote / file, self.cache / file)
        return str(self.cache)

    def add(self, *names):
        for name in names:
            (self.remote / name).parent.mkdir(exist_ok=True)
            tc.save(self.remote / name, {"w": tc.ones((2, 32))})


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def hub(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub := Hub(tmp_path))
    write_model(hub.remote)
    hub.add("pytorch_model.bin", "onnx/model.onnx", "original/model.safetensors")
    hub.add("m-Q4_0.gguf", "m-Q8_0.gguf", "mmproj-Q8_0.gguf", "model.fp16.safetensors")
    return hub


def test_only_what_is_needed_is_fetched(hub):
    assert tc.compare("hf://org/name@v2", "q8_0")["tensors"] == 21
    assert (names_in(hub.cache), hub.revision) == (["config.json", "model.safetensors"], "v2")
    tc.convert(Path("hf://org/name"), "out", "bf16")
    assert names_in(hub.cache) == names_in(Path("out"))
    assert names_in(hub.cache)[2:] == ["tokenizer.json", "tokenizer_config.json"]


@pytest.mark.parametrize("ending", [":q8_0", "/m-Q8_0.gguf"])
def test_one_gguf_file_is_chosen_by_its_name_or_its_type(hub, ending):
    assert tc.compare(f"hf://org/name{ending}", "q4_0")["values"] == 64
    assert names_in(hub.cache) == ["m-Q8_0.gguf"]


def test_an_index_chooses_the_shards(hub):
    (hub.remote / "model.safetensors").unlink()
    hub.add("a[1].safetensors", "b.safetensors")
    index = {"weight_map": {"w": "a[1].safetensors"}}
    (hub.remote / "model.safetensors.index.json").write_text(json.dumps(index))
    assert tc.compare("hf://org/name", "q4_0")["values"] == 64
    assert "b.safetensors" not in names_in(hub.cache)


@pytest.mark.parametrize("function", ["load", "load_weights", "load_metadata"])
def test_loading_takes_an_address(hub, function):
    load = getattr(tc, function)
    assert list(load("hf://org/name")) == list(load(hub.remote / "model.safetensors"))


def test_with_no_connection_the_cache_is_used(hub):
    hub.failure = ConnectionError("no route\nto host")
    with pytest.raises(OSError, match="Cannot be fetched: no route to host"):
        tc.compare("hf://org/name")
    shutil.copytree(hub.remote, hub.cache)
    assert tc.compare("hf://org/name", "q8_0")["tensors"] == 21


def test_mistakes_are_named(hub, monkeypatch):
    with pytest.raises(ValueError, match="not of the form"):
        tc.compare("HF://name")
    with pytest.raises(FileNotFoundError, match="say hf://org/name,"):
        tc.load("https://huggingface.co/org/name/blob/main/model.gguf")
    with pytest.raises(FileNotFoundError, match="no such file"):
        tc.compare("hf://org/name/absent")
    with pytest.raises(ValueError, match="cannot write to hf://"):
        tc.convert("hf://org/name", "hf://org/other", "bf16")
    for file in hub.remote.glob("*.safetensors"):
        file.unlink()
    with pytest.raises(ValueError, match=r"one of its GGUF files: m-Q4_0.gguf, m-Q8_0.gguf$"):
        tc.compare("hf://org/name")
    hub.failure = OSError()
    hub.failure.response = SimpleNamespace(status_code=401)
    with pytest.raises(FileNotFoundError, match="hf auth login"):
        tc.compare("hf://org/name")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match="pip install huggingface_hub"):
        tc.compare("hf://org/name")
