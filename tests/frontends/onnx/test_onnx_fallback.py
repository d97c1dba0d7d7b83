"""Ops with no generated kernel run on onnx.reference, in the middle of the native call."""

import pickle
import signal
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
from onnx.reference.ops.op_string_concat import StringConcat
from onnx_sketch import assert_same, by_onnxruntime, normal

import tileweld

HEAD = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "custom": 1]>\n'
LABELS = onnx.parser.parse_model(
    HEAD
    + """g (string[n] words, float[n] x) => (float[n] y, string[n] loud) <string[1] mark = {"!"}> {
        codes = ai.onnx.ml.LabelEncoder<keys_strings = ["a", "é"], values_floats = [2.0, 3.0],
            default_float = -1.0>(words)
        scaled = Mul(codes, x)
        y = Exp(scaled)
        loud = StringConcat(words, mark)
    }"""
)


def compiled(model):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = tileweld.compile(model)
    return result, [str(warning.message) for warning in caught]


def test_strings_run_on_the_fallback_and_the_rest_stays_compiled():
    for _ in "cold", "cached":
        model, (warning,) = compiled(LABELS)
        assert "LabelEncoder 'codes'" in warning and "StringConcat 'loud'" in warning
        assert any(kernel.ops == ("Mul 'scaled'", "Exp 'y'") for kernel in model.kernels)
        for words in ["é", "b", "a"], ["a"]:
            feeds = {"words": np.array(words, object), "x": normal(len(words))}
            for got, want in zip(model.run(feeds), by_onnxruntime(LABELS, feeds), strict=True):
                assert_same(got, want, str(words))
    assert model.run({"words": ["a"], "x": [0.0]})[1].tolist() == ["a!"]
    assert [(info.name, info.dtype) for info in model.inputs] == [("words", object), ("x", np.float32)]


def test_strict_refuses_instead_and_an_unknown_op_is_always_refused():
    with pytest.raises(tileweld.UnsupportedError, match=r"StringConcat, ai\.onnx\.ml\.LabelEncoder with strings"):
        tileweld.compile(LABELS, strict=True)
    with pytest.raises(tileweld.UnsupportedError, match=r"custom\.Magic"):
        tileweld.compile(onnx.parser.parse_model(HEAD + "g (float[2] x) => (float[2] y) { y = custom.Magic(x) }"))


@pytest.mark.filterwarnings("ignore:tileweld has no kernel")
def test_threads_and_pickles_keep_their_own_objects():
    model = pickle.loads(pickle.dumps(tileweld.compile(LABELS)))

    def shout(word):
        return model.run({"words": [word], "x": [0.0]})[1][0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(shout, map(str, range(200)))) == [f"{n}!" for n in range(200)]


def test_a_foreign_op_runs_inside_a_loop_and_its_sizes_come_back():
    text = """g (string[1] start, int64 count) => (string[1] end, int64[?, 1] lengths) <string[1] more = {" x"}> {
        end, lengths = Loop(count, "", start) <body = b (int64 i, bool c, string[1] s)
            => (bool go, string[1] t, int64[1] n) {
            go = Identity(c)
            t = StringConcat(s, more)
            pieces, found = StringSplit(t)
            n = Add(found, i)
        }>
    }"""
    model, _ = compiled(onnx.parser.parse_model(HEAD + text))
    end, lengths = model.run({"start": ["a"], "count": 3})
    assert (end.tolist(), lengths.tolist()) == (["a x x x"], [[2], [4], [6]])


def test_the_fallback_s_errors_name_the_op_and_the_model_survives():
    text = "g (string[n] a, string[m] b) => (string[?] y) { y = StringConcat(a, b) }"
    model, _ = compiled(onnx.parser.parse_model(HEAD + text))
    with pytest.raises(tileweld.TileweldError, match=r"StringConcat 'y' failed on onnx\.reference"):
        model.run({"a": ["a", "b"], "b": ["a", "b", "c"]})
    assert model.run({"a": ["a"], "b": ["b"]})[0].tolist() == ["ab"]


def test_a_translation_that_refuses_falls_back_with_its_reason_under_strict():
    text = "g (complex64[n] z, float[n] x) => (complex64[?] y, float[n] e) { y = Concat<axis = 0>(z, z) e = Exp(x) }"
    model, (warning,) = compiled(onnx.parser.parse_model(HEAD + text))
    z = np.array([1 + 2j], np.complex64)
    y, e = model.run({"z": z, "x": [0.0]})
    assert (y.tolist(), y.dtype, e.tolist(), "Concat 'y'" in warning) == ([1 + 2j] * 2, np.complex64, [1], True)
    with pytest.raises(tileweld.UnsupportedError, match="complex64"):
        tileweld.compile(onnx.parser.parse_model(HEAD + text), strict=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("(uint8[n] x) => (y) { y = ImageDecoder(x) }", "these ops: ImageDecoder"),
        ("(float[n] x) => (y) { y = Exp<base = 2>(x) }", "attribute 'base'"),
        ("(float[1, 9999, 1] x) => (y) { y = LRN<size = 9999>(x) }", "a window of over"),
        (
            """(float[2] x) => (y) { sum = ReduceSum(x) c = Cast<to = 9>(sum) y = If(c) <
                then_branch = t () => (float[2] a) { a = Elu(x) },
                else_branch = e () => (float[2, 1] b) { b = Flatten(x) }> }""",
            "Nor can the fallback run the Elu",
        ),
    ],
)
def test_what_is_not_listed_is_refused(text, words):
    model = onnx.parser.parse_model(f"{HEAD}g {text}")
    with pytest.raises(tileweld.UnsupportedError, match=words):
        tileweld.compile(model)


@pytest.mark.parametrize("kind", [TimeoutError, KeyboardInterrupt, TypeError])
def test_the_callers_exception_passes_through_the_fallback(kind, monkeypatch):
    (model, _), error = compiled(LABELS), kind("the caller's")

    def handler(number, frame):
        raise error

    monkeypatch.setattr(StringConcat, "_run", lambda *_: signal.raise_signal(signal.SIGUSR1))
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(kind) as caught:
            model.run({"words": ["a"], "x": [0.0]})
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert caught.value is error
