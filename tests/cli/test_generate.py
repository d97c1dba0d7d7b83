"""`tileweld generate`: one prompt, a chat, and a saved decoder."""

import io
import sys

import pytest
import tiny_decoders as tiny

from tileweld.cli import generate
from tileweld.cli.main import main
from tileweld.targets.cpu.isa import runnable


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("decoder"))


@pytest.fixture
def command(capsys, monkeypatch):
    def run(*words, typed=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        return main(["generate", "--strict", *map(str, words)]), *capsys.readouterr()

    return run


def reply(text, count):
    return tiny.tokenizer().decode(tiny.greedy(tiny.tokenizer().encode(text).ids, count))


def test_one_prompt(command, folder):
    assert command(folder, "Hi", "--max-tokens", 9) == (0, reply("<s>uHi</s><s>a", 9) + "\n", "")
    assert command(folder, "-", "--raw", "--max-tokens", 9, typed="a\nb")[1] == reply("a\nb", 9) + "\n"
    wanted = reply("<s>sBe</s><s>uHi</s><s>a", 9) + "\n"
    assert command(folder, "--max-tokens", 9, "--system", "Be", "Hi")[1] == wanted
    texts = [command(folder, "Hi", "--max-tokens", 9, "--temperature", 3, "--seed", seed)[1] for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_a_chat_remembers_until_it_is_cleared(command, folder):
    first = reply("<s>uHi</s><s>a", 4)
    second = reply(f"<s>uHi</s><s>a{first}</s><s>uSo?</s><s>a", 4)
    assert command(folder, "--max-tokens", 4, typed="Hi\n\nSo?\n/clear\nHi\n") == (
        0,
        f"{first}\n{second}\n{first}\n",
        "",
    )


def test_a_saved_decoder(command, folder, tmp_path):
    status, out, errors = command(folder, "--save", tmp_path / "one.twm", "--isa", runnable()[0].name)
    assert (status, out) == (0, "") and errors.startswith("saved ")
    assert command(tmp_path / "one.twm", "Hi", "--max-tokens", 9)[1] == reply("<s>uHi</s><s>a", 9) + "\n"


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["x" * 99], "the context is full"),
        (["Hi", "--top-p", "2"], "top_p must be"),
        (["--save", "model.onnx"], "--save writes a .twm file"),
        (["--raw", "--system", "Be"], "choose one"),
    ],
)
def test_errors(command, folder, words, error):
    status, out, errors = command(folder, *words)
    assert (status, out) == (1, "") and errors.startswith("tileweld: error: ") and error in errors


def test_a_model_cannot_steer_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    generate._show(["a\x1b[2J\r", "\tb\n"], [])
    assert capsys.readouterr().out == "a\\x1b[2J\\r\tb\n\n"
