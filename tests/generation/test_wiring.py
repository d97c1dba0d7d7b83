"""What a decoder's inputs are taken for, and what each is fed."""

import numpy as np
import pytest

from tileweld import TileweldError
from tileweld.generation.feeding import feeder
from tileweld.generation.wiring import Role, find_wiring, first_shape
from tileweld.ir.program import TensorInfo

TOKENS, LOGITS, CACHE = (
    {"input_ids": ("int64", "b", "s")},
    {"logits": ("float", "b", "s", 99)},
    ("float", "b", 2, "p", 8),
)


def wiring(inputs, outputs, state=None):
    def ports(side):
        return [{"name": name, "type": f"tensor({kind})", "shape": shape} for name, (kind, *shape) in side.items()]

    return find_wiring({"inputs": ports(inputs), "outputs": ports(outputs)}, state or {}, None)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("past_key_values.{n}.{kind}", "present.{n}.{kind}"),
        ("past_{kind}_{n}", "present_{kind}_{n}"),
        ("past_key_values.{n}.{kind}", "present_key_values.{n}.{kind}"),
        ("{kind}_cache_{n}", "new_{kind}_cache_{n}"),
        ("in_{kind}{n}", "{kind}{n}_out"),
    ],
)
def test_pairs_by_name_in_any_order(old, new):
    pairs = {old.format(n=n, kind=kind): new.format(n=n, kind=kind) for n in (1, 11) for kind in ("key", "value")}
    found = wiring(TOKENS | dict.fromkeys(pairs, CACHE), dict.fromkeys(reversed(pairs.values()), CACHE) | LOGITS)
    assert (found.tokens, found.logits, found.state) == ("input_ids", "logits", pairs)
    assert found.shapes == {"input_ids": (1, None)} | dict.fromkeys(pairs, (1, None, None, None))


def test_pairs_keep_the_order_of_their_numbers():
    pairs = {"past.0.1": "present.0.1", "past.1.0": "present.1.0"}
    assert wiring(TOKENS | dict.fromkeys(pairs, CACHE), LOGITS | dict.fromkeys(pairs.values(), CACHE)).state == pairs


def test_unnamed_inputs_and_the_users_state():
    inputs = {"a": ("int32", 1, "s"), "b": ("bool", 1, "s + p"), "c": CACHE, "num_logits_to_keep": ("int64",)}
    found = wiring(inputs, {"linear": ("float", 1, "s", 99), "cat": CACHE}, {"c": "cat"})
    assert (found.tokens, found.logits) == ("a", "linear")
    assert found.roles == {"b": Role.MASK, "num_logits_to_keep": Role.KEEP}


@pytest.mark.parametrize(
    ("inputs", "outputs", "words"),
    [
        ({"inputs_embeds": ("float", "b", "s", 8)}, LOGITS, "no input for tokens.* 'inputs_embeds'"),
        (TOKENS, {"last_hidden_state": ("float", "b", "s", 8)}, "no output for logits among 'last_hidden_state'"),
        (TOKENS | {"other": ("int64", "b", "s")}, LOGITS, "cannot tell what to feed to 'other'"),
        (TOKENS | {"past_0": CACHE}, LOGITS, "cannot tell what to feed to 'past_0'"),
        (TOKENS | {"encoder_attention_mask": ("int64", "b", "e")}, LOGITS, "feed to 'encoder_attention_mask'"),
        (TOKENS | {"decoder_input_ids": ("int64", "b", "t")}, LOGITS, "all look like tokens"),
        ({"input_ids": ("int64", 4, "s")}, LOGITS, "4 sequences at once"),
        ({"input_ids": ("int64", 1, 16)}, LOGITS, "fixed length 16"),
        (TOKENS | {"attention_mask": ("int64", 1, 64)}, LOGITS, "fixed length 64"),
    ],
)
def test_it_says_what_it_could_not_find(inputs, outputs, words):
    with pytest.raises(TileweldError, match=words):
        wiring(inputs, outputs)


def test_the_first_shape_of_a_state():
    def first(old, new):
        return first_shape(TensorInfo("h", np.dtype("f4"), old), TensorInfo("g", np.dtype("f4"), new))

    assert first((1, 2, "p", "width"), (1, 2, "p + s", 8)) == (1, 2, 0, 8)
    assert first(("b", 4), ("b", 4)) == (1, 4)
    with pytest.raises(TileweldError, match="first size of 'h'"):
        first((1, "heads", "p"), (1, "heads", "p + s"))


@pytest.mark.parametrize(
    ("role", "dtype", "shape", "wanted"),
    [
        (Role.MASK, "?", (1, "t"), [[1] * 5]),
        (Role.MASK, "i8", (1, "s", "t"), [[[1, 1, 1, 1, 0], [1] * 5]]),
        (Role.MASK, "f2", (1, 1, "s", "t"), [[[[0, 0, 0, 0, -65504], [0] * 5]]]),
        (Role.POSITIONS, "i8", (3, 1, "s"), [[[3, 4]]] * 3),
        (Role.POSITIONS, "i4", ("s",), [3, 4]),
        (Role.POSITIONS, "i8", (), 3),
        (Role.ZEROS, "i8", (1, "s"), [[0, 0]]),
        (Role.SEEN, "i4", (1,), [3]),
        (Role.TOTAL, "i4", (), 5),
        (Role.LAST, "i4", ("b",), [4]),
        (Role.KEEP, "i8", (), 1),
    ],
)
def test_feeds_for_two_tokens_after_three(role, dtype, shape, wanted):
    feed = feeder(role, TensorInfo("x", np.dtype(dtype), shape))
    feed(0, 1)
    np.testing.assert_array_equal(feed(3, 5), np.array(wanted, dtype), strict=True)
