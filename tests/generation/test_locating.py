"""Which files a folder or a hub name stands for. A folder stands in for the hub."""

import shutil
from fnmatch import fnmatch

import huggingface_hub
import pytest

from tileweld import TileweldError
from tileweld.generation import locating

TEXT = ["config.json", "tokenizer.json"]
NEVER = ["modeling.py", "pytorch_model.bin", "model.twm"]


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f'{{"at": "{name}"}}')


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Locates a name in a repository of these files, and gives all that was downloaded too."""
    snapshot = tmp_path / "snapshots" / "0123"

    def locate(names, name="owner/model"):
        def download(repository, allow_patterns, **keywords):
            if repository != "owner/model":
                raise OSError("404 Client Error\nand more")
            write(snapshot, [x for x in names if any(fnmatch(x, pattern) for pattern in allow_patterns)])
            return str(snapshot)

        shutil.rmtree(snapshot, ignore_errors=True)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda *_, **__: names)
        path, files = locating.locate(name, lambda stage: None)
        fetched = {x.relative_to(snapshot).as_posix() for x in snapshot.rglob("*") if x.is_file()}
        return path.relative_to(snapshot).as_posix(), set(files), fetched

    monkeypatch.chdir(tmp_path)
    return locate


def test_the_repositorys_own_onnx_file(hub):
    plain, small = ["onnx/model.onnx", "onnx/model.onnx_data", "onnx/model.onnx_data_1"], ["onnx/model_q4.onnx"]
    names = [*TEXT, *NEVER, *plain, *small, "onnx/model_fp16.onnx", "model.safetensors"]
    assert hub(names) == (plain[0], set(TEXT), {*TEXT, *plain})
    assert hub(names, "owner/model/onnx/model_q4.onnx") == (small[0], set(TEXT), {*TEXT, *small})
    old = [f"onnx/decoder_{x}.onnx" for x in ("model", "model_merged", "model_merged_quantized", "with_past_model")]
    assert hub([*TEXT, *old])[0] == "onnx/decoder_model_merged.onnx"


def test_a_repository_of_several_builds(hub):
    names = [f"{at}/{name}" for at in ("cpu/int4", "gpu") for name in ("a.onnx", "a.onnx.data", "tokenizer.json")]
    with pytest.raises(TileweldError, match=r"name one of those, as in 'owner/model/cpu/int4/a\.onnx'"):
        hub(names)
    assert hub(names, "owner/model/cpu/int4") == (names[0], {"tokenizer.json"}, set(names[:3]))


def test_weights_are_exported(hub, monkeypatch):
    monkeypatch.setattr(locating, "exported", lambda weights, files, report: weights / "exported")
    weights = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", "model.safetensors.index.json"]
    found = hub([*TEXT, *NEVER, *weights, "consolidated.safetensors"])
    assert found == ("exported/model.onnx", set(TEXT), {*TEXT, *weights})


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("owner/model", "no ONNX file, and no config.json with safetensors"),
        ("owner/model/absent.onnx", "has no file 'absent.onnx'"),
        ("owner/other", r"hub did not give it \(404 Client Error\)"),
        *((path, "no file or folder .* check the path") for path in ("", "./a", "a.onnx", "a/b/../c", "a b")),
        ("owner/model/model.twm", "check the path"),
        (b"bytes", "not a bytes"),
    ],
)
def test_what_is_not_there(hub, name, words):
    with pytest.raises(TileweldError, match=words):
        hub([*TEXT, *NEVER], name)


def test_a_file_takes_the_settings_beside_it_first(tmp_path):
    write(tmp_path, [*TEXT, "onnx/config.json", "onnx/model.onnx"])
    path, files = locating.locate(tmp_path, None)
    assert path == tmp_path / "onnx/model.onnx"
    assert files == {"config.json": b'{"at": "onnx/config.json"}', "tokenizer.json": b'{"at": "tokenizer.json"}'}
