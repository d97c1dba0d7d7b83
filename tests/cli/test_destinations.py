"""What a command writes replaces nothing that it reads, and a killed writer leaves nothing that stays."""

import errno
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import fresh
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tileweld import TileweldError
from tileweld.cli.main import main
from tileweld.system.atomic import replacing
from tileweld.system.folder import exporting

X = np.arange(300, dtype=np.float32)


def model_of(*outputs):
    nodes = [helper.make_node("Add", ["x", "w"], ["y"]), helper.make_node("Neg", ["x"], ["z"])]
    ports = [[helper.make_tensor_value_info(name, 1, [300]) for name in names] for names in ("x", outputs)]
    weights = [numpy_helper.from_array(X, name) for name in ("w", "unused")]
    return helper.make_model(
        helper.make_graph(nodes, "g", *ports, weights), opset_imports=[helper.make_opsetid("", 21)]
    )


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of("y"), "model", save_as_external_data=True, all_tensors_to_one_file=False)
    with open("a=b", "wb") as file:
        np.save(file, X)
    return tmp_path


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", ["run -o", "compile -o", "bench --trace", "explain --html"])
@pytest.mark.parametrize("victim", ["model", "w", "unused", "a=b"])
def test_no_output_replaces_what_the_command_reads(capsys, folder, command, victim):
    os.symlink(victim, "soft")
    os.link(victim, "hard")
    os.symlink(folder, "here")
    before, (verb, flag) = contents(), command.split()
    for name in victim, "soft", "hard", f"here/../{folder.name}/{victim}":
        assert main([verb, "model", "--input", "x=a=b", flag, name]) == 1
        assert re.search("would (overwrite|be lost)", capsys.readouterr().err), name
    for name in f"absent/../{victim}", f"{victim}/", f"{victim}/.":
        assert main([verb, "model", "--input", "x=a=b", flag, name]) == 1
    assert contents() == before


def test_an_export_spares_an_input_that_an_earlier_one_wrote(capsys):
    with exporting("out", ["x.npy"]) as new:
        np.save(new / "x.npy", X)
    before = contents()
    assert main(["export", "model", "--target", "c", "--input", "out/x.npy", "-o", "out"]) == 1
    assert "would overwrite the input" in capsys.readouterr().err
    assert contents() == before


def test_an_output_is_not_where_the_text_goes():
    with open("out.npz", "wb") as text:
        command = [sys.executable, "-m", "tileweld", "run", "model", "--input", "a=b", "-o", "out.npz"]
        done = subprocess.run(command, stdout=text, stderr=subprocess.PIPE, text=True, env=fresh.environment())
    assert "would overwrite standard output" in done.stderr


def test_a_file_is_what_its_suffix_says(capsys):
    assert main(["run", "model", "--input", "a=b", "-o", "out.NPY"]) == 0
    np.testing.assert_array_equal(np.load("out.NPY"), 2 * X, strict=True)
    onnx.save(model_of("y", "z"), "two.onnx")
    before = contents()
    for line, words in {
        "run two.onnx -o out.npy": "can hold one array",
        "run model -o two.onnx": "try two.npz",
        "compile model -o two.onnx": "try two.twm",
        "bench model --trace out.npy": "try out.json",
        "explain model --html out.json": "try out.html",
    }.items():
        assert main([*line.split(), "--input", "a=b"]) == 1
        assert words in capsys.readouterr().err
    assert contents() == before


WRITERS = {
    "nameless": "with replacing('out') as file: file.write(bytes(1 << 20)); wait()",
    "named": "os.O_TMPFILE = os.O_DIRECTORY\nwith replacing('out') as file: file.write(bytes(1 << 20)); wait()",
    "export": "with exporting('out/deep', ['a']) as new: (new / 'a').touch(); wait()",
    "export with no shell": "atomic._JANITOR = ['/absent']\nwith exporting('out', ['a']) as new: wait()",
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_live_writer_is_left_alone_and_a_killed_one_leaves_nothing(kind):
    def write_another():
        with replacing("other") as file:
            file.write(b"whole")

    write_another()
    before = set(os.listdir())
    process = fresh.start(
        "import os, time\nfrom tileweld.system.folder import exporting\nfrom tileweld.system import atomic\n"
        f"replacing = atomic.replacing\ndef wait(): print(flush=True); time.sleep(600)\n{WRITERS[kind]}"
    )
    try:
        assert process.stdout.readline() == "\n"
        during = set(os.listdir())
        assert kind == "nameless" or during != before
        write_another()
        assert set(os.listdir()) == during
    finally:
        process.send_signal(signal.SIGKILL)
        process.communicate()
    deadline = time.monotonic() + 60
    while kind == "export" and set(os.listdir()) != before:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    write_another()
    assert set(os.listdir()) == before


@pytest.mark.parametrize("lacks", [None, "O_TMPFILE", "link"])
def test_a_file_is_replaced_whole_and_keeps_its_mode(monkeypatch, lacks):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "not here")

    if lacks:
        monkeypatch.setattr(os, lacks, refuse if lacks == "link" else os.O_DIRECTORY)
    os.chmod("w", 0o640)
    before = contents()
    with pytest.raises(FileNotFoundError), replacing("w") as file:  # not this file's error, so not reworded
        file.write(b"half")
        os.stat("absent")
    assert contents() == before
    with replacing("w", durable=True) as file:
        file.write(b"new")
    assert contents() == before | {Path("w"): b"new"}
    assert os.stat("w").st_mode & 0o777 == 0o640


def test_a_full_disk_is_named():
    with pytest.raises(TileweldError, match="cannot write /dev/full: No space"), replacing("/dev/full") as file:
        file.write(bytes(1 << 20))
