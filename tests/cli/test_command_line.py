"""The `tileweld` command."""

from __future__ import annotations

import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import fresh
import handmade
import numpy as np
import pytest
from onnx.helper import make_node as node
from onnx_sketch import Sketch
from tiny_models import WEIGHTS, answer, build, control, feeds, lookup, numbers, reshape_by_input, save

import tileweld
from tileweld.cli.main import main
from tileweld.cli.samples import Sizes, make_up

Capture = pytest.CaptureFixture[str]
BOTH = "--input pixels=pixels.npy --input offset=offset.npy"
COMMAND = [sys.executable, "-m", "tileweld"]


@pytest.fixture(autouse=True)
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.chdir(tmp_path)
    for name, model in {"model": control(), "lookup": lookup(), "reshape": reshape_by_input()}.items():
        save(model, tmp_path / f"{name}.onnx")
    for name, array in feeds().items():
        np.save(name, array)
    return tmp_path


def succeed(capsys: Capture, line: str) -> str:
    status = main(line.split())
    output, errors = capsys.readouterr()
    assert (status, errors) == (0, "")
    return output


def test_run_saves_and_summarises(capsys: Capture) -> None:
    assert succeed(capsys, f"run model.onnx {BOTH} -o out.npz").startswith("result: float32[5, 8] = [")
    with np.load("out.npz") as saved:
        np.testing.assert_array_equal(saved["result"], answer(feeds()), strict=True)


def test_run_reads_archives_and_pipes(capsys: Capture, folder: Path) -> None:
    np.savez("both", **feeds())
    np.savez_compressed("nameless", feeds()["offset"])
    reading, writing = os.pipe()
    os.write(writing, (folder / "pixels.npy").read_bytes())
    os.close(writing)
    for inputs in "both.npz", "pixels=both.npz offset=nameless.npz", f"pixels=/dev/fd/{reading} offset=offset.npy":
        succeed(capsys, f"run model.onnx --input {inputs} -o out.npy")
        np.testing.assert_array_equal(np.load("out.npy"), answer(feeds()), strict=True)
    os.close(reading)
    command, data = (
        [*COMMAND, "run", "model.onnx", "--input", "-", "-o", "piped.npy"],
        (folder / "both.npz").read_bytes(),
    )
    subprocess.run(command, input=data, env=fresh.environment(), check=True, capture_output=True)
    np.testing.assert_array_equal(np.load("piped.npy"), answer(feeds()), strict=True)


def test_run_saves_maps_and_sequences_as_arrays(capsys: Capture, folder: Path) -> None:
    s = Sketch()
    x = s.input(numbers(5, 8))
    s.output("ai.onnx.ml.ZipMap", x, classlabels_strings=[*"abcdefgh"])
    s.output("SequenceConstruct", x, x)
    save(s.model(), folder / "maps.onnx")
    succeed(capsys, "run maps.onnx --input pixels.npy -o out.npz")
    with np.load("out.npz") as saved:
        assert saved["ZipMap_0/keys"].tolist() == [*"abcdefgh"]
        for name in "ZipMap_0", "SequenceConstruct_1/1":
            np.testing.assert_array_equal(saved[name], feeds()["pixels"], strict=True)


def test_compile_fixes_sizes(capsys: Capture) -> None:
    succeed(capsys, "compile model.onnx --fix rows=5 --isa portable -o fixed.twm")
    assert [info.shape for info in tileweld.load("fixed.twm").inputs] == [(5, 8), (5, 8)]
    succeed(capsys, f"run fixed.twm {BOTH} -o out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), answer(feeds()), strict=True)


def decoder(mask: str, positions: int) -> Sketch:
    """Its cache's width and its mask's length have names that say nothing of what they have to be."""
    s = Sketch()
    ids, past = s.input(np.int64([[0]]), ["batch", "seq"], "ids"), s.input(numbers(1, 1, 8), ["batch", "past", "width"])
    keys = s.step("Concat", past, s.step("Gather", numbers(50, 8), ids), axis=1)
    places = s.step("Range", 0, s.step("Squeeze", s.size(keys, 1)), 1)
    keys = s.step("Add", keys, s.step("Gather", numbers(positions, 8), places))
    s.output("Mul", keys, s.step("Unsqueeze", s.input(numbers(1, 1), ["batch", mask], "attention_mask"), [2]))
    return s


def with_lengths() -> Sketch:
    s = Sketch()
    x, past = s.input(numbers(1, 1, 24), ["batch", "seq", 24]), s.input(numbers(1, 1, 1, 8), ["batch", 1, "past", 8])
    lengths = s.input(np.int32([0]), ["batch"], "seqlens_k"), s.input(np.int32(0), name="total_sequence_length")
    s.output(
        "com.microsoft.GroupQueryAttention", x, None, None, past, past, *lengths, num_heads=1, kv_num_heads=1, count=3
    )
    return s


def with_patches() -> Sketch:
    s = Sketch()
    patches = s.step(
        "MaxPool", s.input(numbers(1, 3, 1, 1), ["n", 3, "h", "w"]), kernel_shape=[16] * 2, strides=[16] * 2
    )
    s.output("Add", s.step("Reshape", patches, [0, 3, -1]), numbers(196))
    return s


@pytest.mark.parametrize(
    ("line", "sketch", "words"),
    [
        ("bench --seconds 0", lambda: decoder("past + 1", 64), "seq=16 past=16 width=8 past + 1=32"),
        ("check", lambda: decoder("total", 64), "seq=16 past=16 width=8 total=32"),
        ("explain --dim total=20 past=19", lambda: decoder("total", 64), "seq=1 "),
        ("explain", lambda: decoder("total", 10), "seq=4 past=4 width=8 total=8"),
        ("check", with_lengths, "total_sequence_length: int32[], made up"),
        ("bench --seconds 0", with_patches, "h=224 w=224"),
    ],
)
def test_made_up_inputs_satisfy_guards_and_indices(capsys: Capture, folder: Path, line, sketch, words: str) -> None:
    save(sketch().model(), folder / "fussy.onnx")
    verb, _, flags = line.partition(" ")
    assert main(f"{verb} fussy.onnx {flags}".split()) == 0
    assert words in capsys.readouterr().out


def test_names_may_hold_anything(capsys: Capture, folder: Path) -> None:
    nodes = [node("Neg", ["a=b"], ["file"]), node("Abs", ["a=b"], ["\x1b[2J\n"])]
    save(build(nodes, {"a=b": ["n", 8]}, {"file": ["n", 8], "\x1b[2J\n": ["n", 8]}), folder / "odd.onnx")
    for argument in "a=b=pixels.npy", "pixels.npy":
        output = succeed(capsys, f"run odd.onnx --input {argument} -o out.npz")
        assert output.splitlines()[1].startswith("\\x1b[2J\\n: float32")
        with np.load("out.npz") as saved:
            np.testing.assert_array_equal(saved["file"], -feeds()["pixels"])


def test_bench_prints_the_defaults_that_it_chose(capsys: Capture) -> None:
    output = succeed(capsys, "bench model.onnx --seconds 0.01 --threads 1")
    for words in "default sizes: rows=16", "input pixels: float32[16, 8], made up", "1 thread\n", "run: median":
        assert words in output
    output = succeed(capsys, "bench model.onnx --seconds 0 --dim rows=3")
    assert "default" not in output
    assert "float32[3, 8]" in output
    assert "from the cache" in output
    assert "offset: float32[5, 8], made up" in succeed(capsys, "bench model.onnx --seconds 0 --input pixels=pixels.npy")


@pytest.mark.parametrize("rows", [0, 50])
def test_bench_profiles_each_kernel_beside_the_limits(capsys: Capture, rows: int) -> None:
    lines = succeed(capsys, f"bench model.onnx --seconds 0 --profile --dim rows={rows}").splitlines()
    assert any(line.startswith("limits: ") and "GB/s read" in line for line in lines)
    assert any("_matmul" in line and "MatMul" in line for line in lines)
    assert lines[-1].startswith("in all")


def test_explain_shows_the_ops_and_the_stages(capsys: Capture) -> None:
    output = succeed(capsys, "explain model.onnx")
    assert all(words in output for words in ("rows=16", "MatMul", "compile C"))


def test_made_up_indices_fit_a_small_table(capsys: Capture) -> None:
    succeed(capsys, "bench lookup.onnx --seconds 0 --dim rows=100")


def test_made_up_sizes_and_values() -> None:
    inputs = (
        handmade.tensor("ids", np.int64, "batch_size", "seq"),
        handmade.tensor("attention_mask", np.int64, "batch_size", "past + seq"),
        handmade.tensor("position_ids", np.int32, "batch_size", "seq"),
        handmade.tensor("image", np.float16, "N", 3, "p.height", "width"),
    )
    sizes = Sizes(inputs, {"past": 3}, {})
    assert sizes.defaults == {"batch_size": 1, "seq": 16, "N": 1, "p.height": 64, "width": 64}
    model = handmade.Handmade(inputs, (), "static int64_t run(tw_call *call) { return TW_OK; }").model()
    made = make_up(model._dispatcher, sizes.shapes, {})
    assert made["attention_mask"].tolist() == [[1] * 19]
    assert made["position_ids"].tolist() == [list(range(16))]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("run pixels.npy", "pixels.npy"),
        ("run model.onnx", "no value was given for 'pixels', 'offset'"),
        ("run model.onnx --input pixel=pixels.npy", "did you mean 'pixels'"),
        ("run model.onnx --input pixels.npy", "--input takes NAME=FILE.npy"),
        ("run model.onnx --input pixels=pixels.npy pixels=pixels.npy", "given twice"),
        ("run model.onnx --input pixels=absent.npy", "absent.npy: No such file"),
        ("run model.onnx --input pixels=.", "Is a directory"),
        ("run model.onnx --input pixels=model.onnx", "not a .npy file"),
        ("run model.onnx --input pixels=empty.npy", "it is empty"),
        ("run model.onnx --input pixels=short.npy", "damaged"),
        ("run model.onnx --input pixels=objects.npy", "Python objects"),
        ("run model.onnx --input archive.npz pixels=pixels.npy", "given twice"),
        ("run model.onnx --input others.npz", "it holds 'a', 'b'; name its arrays after 'pixels', 'offset'"),
        ("run model.onnx --input cut.npz", "damaged"),
        ("run model.onnx --input pixels=/dev/zero", "not a .npy file"),
        ("compile model.onnx -o model.bin", "try model.bin.twm"),
        ("compile model.onnx --fix row=3 -o model.twm", "'row'"),
        ("run comment.json", "JSON, line 1"),
        ("run words.json", "JSON, line 1"),
        ("run model.ort", "ONNX Runtime's own format, .ort"),
        ("run model.onnx --input pixels=doubles.npy offset=offset.npy -o kept.npz", "'pixels' has dtype float64"),
        (f"run model.onnx {BOTH} -o no/folder/out.npz", "cannot write no/folder/out.npz"),
        (f"run model.onnx {BOTH} -o .", "cannot write .: Is a directory"),
        (f"run model.onnx {BOTH} -o /dev/full", "No space left"),
        ("bench model.onnx --dim row=3", "no dimension named 'row' (did you mean 'rows'?)"),
        ("bench model.onnx --dim rows=3 --input pixels=pixels.npy", "it is 5 in input 'pixels'"),
        (f"bench model.onnx --dim rows={10**17}", "not enough memory"),
        ("bench model.onnx --threads 0", "threads must be"),
        ("bench model.onnx --isa mmx", "'mmx'"),
        ("explain model.onnx --target gpu", "'gpu'"),
        ("explain reshape.onnx", "the values of 'to'"),
    ],
)
def test_a_mistake_gets_one_line(capsys: Capture, folder: Path, line: str, words: str) -> None:
    save(b"", folder / "empty.npy")
    save(b"precious", folder / "kept.npz")
    save((folder / "pixels.npy").read_bytes()[:150], folder / "short.npy")
    np.save("objects", np.array([None]))
    np.save("doubles", numbers(5, 8).astype(np.float64))
    np.savez("archive", **feeds())
    np.savez("others", a=1, b=2)
    save((folder / "archive.npz").read_bytes()[:150], folder / "cut.npz")
    save(b'# by hand\n{"op_list": []}', folder / "comment.json")
    save(b"op_list = []", folder / "words.json")
    save(b"\x14\0\0\0ORTM" + bytes(40), folder / "model.ort")
    before = {path: path.read_bytes() for path in folder.iterdir()}

    assert main(line.split()) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("tileweld: error: ")
    assert words in message
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("line", ["", "frobnicate", "cache", "bench m --dim rows", "bench m --seconds nan"])
def test_bad_usage(capsys: Capture, line: str) -> None:
    with pytest.raises(SystemExit, match="2"):
        main(line.split())
    assert "usage: tileweld" in capsys.readouterr().err


def test_progress_shows_on_a_terminal_and_not_in_a_pipe(folder: Path) -> None:
    save(control(weights=WEIGHTS + 5), folder / "[bold]new.onnx")
    command, env = [*COMMAND, "run", "[bold]new.onnx", *BOTH.split()], fresh.environment(TERM="xterm", COLUMNS=100)
    ours, theirs = pty.openpty()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal says that its other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert b"compiling [bold]new.onnx: compile C" in shown
    assert subprocess.run(command, capture_output=True, env=env, check=True).stderr == b""


def test_a_closed_pipe_is_no_error() -> None:
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, "cache", "info"], stdout=writer, stderr=subprocess.PIPE, env=fresh.environment())
    os.close(writer)
    assert result.stderr == b""
