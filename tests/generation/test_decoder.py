"""`Decoder` on a small model in several wirings, against NumPy."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny_decoders as tiny
from numpy.testing import assert_allclose

import tileweld
from tileweld import Decoder, TileweldError
from tileweld.stream import Stream

TOKENIZER = tiny.tokenizer()


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return Decoder(tiny.write(tmp_path_factory.mktemp("decoder")), strict=True)


def check_steps(sequence, *steps):
    for new in steps:
        wanted = tiny.answer([*sequence.tokens, *new])
        logits = sequence.step(new)
        assert (logits.dtype, logits.shape) == (np.float32, (tiny.VOCABULARY,))
        assert_allclose(logits, wanted, atol=1e-4)


def reply(text, count, stops=(tiny.END,)):
    return TOKENIZER.decode(tiny.greedy(TOKENIZER.encode(text).ids, count, stops))


@pytest.mark.parametrize("kind", ["cached", "unnamed", "stateless", "merged"])
def test_prompts_single_tokens_and_later_chunks(kind, tmp_path):
    name = "onnx/decoder_model_merged.onnx" if kind == "merged" else "any.onnx"
    decoder = Decoder(tiny.write(tmp_path, kind, name), strict=True)
    check_steps(decoder.start(), [5, 9, 200, 7], [3], np.int32([4]), (8, 8, 1))
    check_steps(decoder.start(), [6], range(40), [1, 2, 3])


def test_a_long_prompt_goes_in_pieces(decoder, monkeypatch):
    monkeypatch.setattr(decoder, "_at_first", 8)
    monkeypatch.setattr(decoder, "_at_once", 8)
    check_steps(decoder.start(), range(21), range(9))


def test_sequences_run_side_by_side(decoder):
    def work(seed):
        check_steps(decoder.start(), *np.random.default_rng(seed).integers(0, 256, (20, seed + 1)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.parametrize(
    ("tokens", "words"),
    [
        ([], "at least one"),
        ([1, -1], "token -1 is outside"),
        ([tiny.VOCABULARY], "vocabulary of 258"),
        ([2**70], "outside"),
        *((bad, "whole numbers") for bad in ("text", [1.5], 3, [[1, 2]], None)),
        ([1] * (tiny.CONTEXT - 1), "context is full: the model takes 96 tokens, and this would make 97"),
    ],
)
def test_a_refused_step_changes_nothing(decoder, tokens, words):
    check_steps(sequence := decoder.start(), [1, 2])
    with pytest.raises(TileweldError, match=words):
        sequence.step(tokens)
    check_steps(sequence, [3])


def test_a_step_that_is_interrupted_after_the_cache_has_moved(decoder, monkeypatch):
    def interrupted(stream, feeds, run=Stream.run):
        run(stream, feeds)
        raise KeyboardInterrupt

    check_steps(sequence := decoder.start(), [1, 2])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stream, "run", interrupted)
        sequence.step([7])
    assert sequence.tokens == [1, 2]
    check_steps(sequence, [3], [4])


def test_greedy_text_with_the_template_and_without(decoder):
    assert "".join(decoder.generate("Hi", max_tokens=30)) == reply("<s>uHi</s><s>a", 30)
    assert "".join(decoder.generate("Hi", 30, raw=True)) == reply("Hi", 30)
    assert "".join(decoder.generate("", 5, raw=True)) == reply("<s>", 5)
    assert list(decoder.generate("Hi", 0)) == []


def test_the_models_stop_tokens_and_sampling(tmp_path):
    stop = tiny.greedy(TOKENIZER.encode("Hi").ids, 30)[5]
    decoder = Decoder(tiny.write(tmp_path, template=None, eos_token_id=[999, stop], do_sample=True, temperature=3.0))
    assert "".join(decoder.generate("Hi", temperature=0)) == reply("Hi", 30, [stop])
    texts = ["".join(decoder.generate("Hi", 12, seed=seed)) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    with pytest.raises(TileweldError, match="no chat template"):
        decoder.generate([{"role": "user", "content": "Hi"}])


def test_a_full_context_ends_a_text_with_an_error(tmp_path):
    decoder, text = Decoder(tiny.write(tmp_path), context=8), ""
    with pytest.raises(TileweldError, match="takes 8 tokens"):
        decoder.generate("far too long", raw=True)
    with pytest.raises(TileweldError, match="context is full"):
        for piece in decoder.generate("Hi", raw=True):
            text += piece
    assert text and reply("Hi", 7).startswith(text)


def test_a_conversation_reads_only_what_is_new(decoder, monkeypatch):
    def counted(stream, feeds, run=Stream.run):
        read.append(feeds["input_ids"].size)
        return run(stream, feeds)

    monkeypatch.setattr(Stream, "run", counted)
    sequence, first = decoder.start(), {"role": "user", "content": "Hello"}
    for messages, text, fresh in [
        ([first], "<s>uHello</s><s>a", 10),
        ([first, {"role": "assistant", "content": "~"}, first], "<s>uHello</s><s>a~</s><s>uHello</s><s>a", 12),
        ([first], "<s>uHello</s><s>a", 1),
    ]:
        read = []
        assert "".join(sequence.generate(messages, 4)) == reply(text, 4)
        assert read == [fresh, 1, 1, 1]


def test_a_sequence_serves_one_reply_at_a_time(decoder):
    sequence = decoder.start()
    next(pieces := sequence.generate("Hi", 30))
    sequence.step([1])
    with pytest.raises(TileweldError, match="has changed"):
        list(pieces)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        *(({"prompt": bad}, "a prompt is") for bad in (None, [], [1, 2], b"Hi", [{"content": "Hi"}])),
        ({"prompt": "\udcff"}, "not valid Unicode"),
        *(({"max_tokens": bad}, "max_tokens must") for bad in (-1, 1.5, True)),
        *(({"temperature": bad}, "temperature must") for bad in (-1, float("nan"), "hot")),
        ({"top_p": 1.5}, "top_p must"),
        ({"top_k": -1}, "top_k must"),
        ({"seed": -1}, "seed must"),
        ({"repetition_penalty": 0}, "repetition_penalty must"),
    ],
)
def test_bad_arguments_fail_at_once(decoder, keywords, words):
    with pytest.raises(TileweldError, match=words):
        decoder.generate(**{"prompt": "Hi"} | keywords)


def test_one_saved_file_needs_no_compiler_and_no_other_file(decoder, tmp_path, monkeypatch):
    with pytest.raises(TileweldError, match=r"save it as 'decoder\.twm'"):
        decoder.save(tmp_path / "decoder.bin")
    decoder.save(tmp_path / "first.twm", isa=decoder._model._dispatcher.first.isa.name)
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("TILEWELD_CACHE_DIR", str(tmp_path / "cache"))
    tileweld.load(tmp_path / "first.twm").save(tmp_path / "second.twm")
    loaded = pickle.loads(pickle.dumps(Decoder(tmp_path / "second.twm")))
    assert loaded.context == tiny.CONTEXT
    assert "".join(loaded.generate("Hi", 20)) == reply("<s>uHi</s><s>a", 20)
