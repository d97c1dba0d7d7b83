"""The ops that onnxruntime-genai's builder writes for mixtures of experts, linear attention and other rare decoders."""

import numpy as np
import onnxruntime
import pytest
from onnx_sketch import Sketch, assert_same, by_onnxruntime, normal

import tileweld

MS = "com.microsoft."
EXPERTS, WIDTH, INNER = 5, 64, 32
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLIPPED = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(np.uint8)


def routed(width=WIDTH):
    """A sketch, its tokens and its router's scores, and other feeds."""
    s = Sketch()
    x, scores = s.input(normal(2, 9, width), ["n", "t", width]), s.input(normal(18, EXPERTS), ["all", EXPERTS])
    return s, x, scores, {x: normal(1, 1, width), scores: normal(1, EXPERTS)}


def test_mixtures_of_experts():
    s, x, scores, more = routed(21)
    for n, kind in enumerate(
        [CLIPPED, SWIGLU, *({"activation_type": a} for a in ("relu", "gelu", "silu", "identity"))]
    ):
        columns = 38 if n < 2 else 19
        first, second = normal(EXPERTS, columns, 21) / 4, normal(EXPERTS, 21, 19) / 4
        biases = (None, None) if n % 2 else (normal(EXPERTS, columns), normal(EXPERTS, 21))
        s.output(
            MS + "MoE",
            x,
            scores,
            first,
            biases[0],
            second,
            biases[1],
            k=1 + n % 3,
            normalize_routing_weights=n % 2,
            **kind,
        )
    s.check(by_onnxruntime, more)


@pytest.mark.parametrize("isa", [None, "portable"])
def test_quantised_experts(isa):
    s, x, scores, more = routed()
    for n, (bits, block, has_zeros) in enumerate([(4, 0, 0), (8, 0, 0), (4, 16, 1), (4, 32, 0), (2, 16, 1), (4, 0, 1)]):
        layers, zeros = [], []
        for columns, depth in (2 * INNER, WIDTH), (WIDTH, INNER):
            shape = (EXPERTS, columns, depth // block) if block else (EXPERTS, columns)
            scales = np.abs(normal(*shape)) / 2**bits
            layers += [random_bytes(EXPERTS, columns, depth * bits // 8), scales, normal(EXPERTS, columns)]
            zeros.append(random_bytes(*shape[:-1], -(-shape[-1] * bits // 8)) if has_zeros else None)
        shares = s.step("Abs", s.step("Sin", scores)) if n > 3 else None
        attributes = {"expert_weight_bits": bits, "normalize_routing_weights": n % 2} | (
            {"block_size": block} if block else {}
        )
        s.output(MS + "QMoE", x, scores, *layers, None, None, None, *zeros, None, shares, k=2, **CLIPPED, **attributes)
    model = tileweld.compile(s.model(), isa=isa)
    for feeds in s.feeds, more:
        for name, got, want in zip(s.outputs, model.run(feeds), by_onnxruntime(s.model(), feeds), strict=True):
            assert_same(got, want, name, atol=1e-4)


def test_experts_with_a_third_projection_and_three_bits():
    """ONNX Runtime runs neither in float32 on a CPU."""
    s, x, scores, _ = routed(20)
    shapes = [(EXPERTS, 12, 20), (EXPERTS, 20, 12), (EXPERTS, 12, 20)]
    codes = [np.random.default_rng(n).integers(0, 8, shape) for n, shape in enumerate(shapes)]
    bits = [(c[..., None] >> np.arange(3) & 1).reshape(*c.shape[:2], -1) for c in codes]
    layers = [(np.packbits(b, -1, "little"), np.full(b.shape[:2], 0.125, np.float32), None) for b in bits]
    s.output(MS + "QMoE", x, scores, *sum(layers, ()), activation_type="silu", expert_weight_bits=3)
    first, second, third = (((c - 4) / 8)[s.feeds[scores].argmax(1)] for c in codes)
    gate, linear = (w @ s.feeds[x].reshape(18, 20, 1) for w in (first, third))
    want = second @ (gate / (1 + np.exp(-gate)) * linear)
    assert_same(s.run()[0], want.reshape(2, 9, 20).astype(np.float32), "QMoE")


def test_linear_attention():
    s = Sketch()

    def tokens(width, factor=0.3):
        return s.input(normal(2, 5, width, seed=len(s.feeds)) * factor, [2, "t", width])

    state = s.input(normal(2, 4, 8, 6))
    decay, rate = s.several(2, MS + "LinearAttentionGate", tokens(4), normal(4), -np.abs(normal(4)), tokens(4))
    s.outputs += decay, rate
    value = tokens(24)
    for rule, heads, key_heads, past, gates in [
        ("gated_delta", 2, 2, state, (decay, rate)),
        ("linear", 8, 4, None, ()),
        ("gated", 4, 4, state, (tokens(32),)),
        ("delta", 4, 4, state, (None, tokens(1))),
    ]:
        operands = tokens(8 * heads), tokens(8 * key_heads), value, past, *gates
        s.output(MS + "LinearAttention", *operands, q_num_heads=heads, kv_num_heads=4, update_rule=rule, count=2)
    s.output(MS + "GatedRMSNorm", value, normal(6), tokens(24))
    s.output(MS + "GatedAdd", value, tokens(24), tokens(1))
    s.check(by_onnxruntime, {name: x[:, :1] if x.ndim == 3 else x for name, x in s.feeds.items()})


def test_gated_delta_net():
    s = Sketch()
    state, decay, rate = (
        s.input(normal(*shape, seed=n)) for n, shape in enumerate([(2, 4, 6, 8), (2, 5, 4), (2, 5, 4)])
    )
    qkv = [s.input(normal(2, 5, *shape, seed=n)) for n, shape in enumerate([(2, 8), (2, 8), (4, 6)])]
    fused = {"qk_l2_norm": 1, "beta_activation": "sigmoid", "count": 2}
    gates = None, decay, rate, state, normal(4), normal(4, seed=1)
    s.output(MS + "GatedDeltaNet", *qkv, *gates, gate_activation="qwen", **fused)
    flat = None, s.input(normal(10, 4, 8)), s.input(normal(10, 4)), state, normal(4), normal(32)
    s.output(
        MS + "GatedDeltaNet", s.input(normal(10, 56)), None, None, *flat, gate_activation="kda", scale=0.5, **fused
    )
    s.check(by_onnxruntime)


def test_causal_convolutions():
    s = Sketch()
    x, filters = s.input(normal(2, 6, 5), ["n", 6, "t"]), normal(6, 1, 4)
    s.output(MS + "CausalConvWithState", x, filters, normal(6), s.input(normal(2, 6, 3)), activation="silu", count=2)
    s.output(MS + "CausalConvWithState", x, filters, dilation=2, count=2)
    s.output(MS + "CausalConvWithState", s.input(normal(2, 5, 2, 3)), filters, normal(6), channels_last=1, count=2)
    s.check(by_onnxruntime, s.feeds | {x: normal(2, 6, 1)})


def grouped(past, *more, **attributes):
    """A sketch of GroupQueryAttention, and what makes the feeds for some new tokens, so many in all, and a cache."""
    s, rows = Sketch(), [1, 2, "rows", past.shape[3]]
    names = [s.input(normal(1, 1, 128), [1, "t", 128]), *(s.input(past, rows) for _ in "kv")]
    names += s.input(np.int32([0])), s.input(np.int32(1))
    operands = names[0], None, None, *names[1:], normal(64, 8), normal(64, 8, seed=1), *more
    s.output(MS + "GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, do_rotary=1, count=3, **attributes)

    def feeds(length, total, cache):
        values = normal(1, length, 128, seed=total), *cache, np.int32([total - 1]), np.array(total, np.int32)
        return dict(zip(names, values, strict=True))

    return s, feeds


@pytest.mark.parametrize("room", [4, 7])
def test_a_cache_that_evicts(room):
    s, feeds = grouped(
        np.zeros((1, 2, 1, 16), np.float32), None, None, normal(4), local_window_size=4, sliding_window_cache=1
    )
    model, ours, total = tileweld.compile(s.model()), [np.full((1, 2, room, 16), np.nan, np.float32)] * 2, 0
    theirs = [np.zeros_like(ours[0])] * 2
    for length in 3, 1, 1, 1, 1, 1, 9, 2, 1:
        total += length
        (got, *ours), (want, *theirs) = (
            model.run(feeds(length, total, ours)),
            by_onnxruntime(s.model(), feeds(length, total, theirs)),
        )
        assert_same(got, want, f"at {total}", atol=1e-4)
        held = total - max(-((room - total) // (room - 3)), 0) * (room - 3)
        assert_same(np.array(ours)[..., :held, :], np.array(theirs)[..., :held, :], f"the cache at {total}")


@pytest.mark.parametrize("bits, kind", [(8, "PER_TENSOR"), (4, "PER_CHANNEL")])
def test_a_quantised_cache(bits, kind):
    cache = [np.zeros((1, 2, 0, 2 * bits), np.int8 if bits == 8 else np.uint8)] * 2
    scales = (np.abs(normal(2, *([1] if kind == "PER_TENSOR" else [1, 2, 1, 16]))) + 3) / 2**bits
    s, feeds = grouped(
        cache[0], None, None, None, *scales, k_quant_type=kind, v_quant_type=kind, kv_cache_bit_width=bits
    )
    model = tileweld.compile(s.model())
    for length, total in (5, 5), (1, 6):
        given = feeds(length, total, cache)
        for got, want in zip(model.run(given), outputs := by_onnxruntime(s.model(), given), strict=True):
            assert_same(got, want, f"at {total}", atol=1e-4)
        cache = outputs[1:]


def test_multimodal_rotary_embedding():
    s, tables = Sketch(), (normal(9, 8), normal(9, 8, seed=1))
    x = s.input(normal(2, 5, 40), [2, "t", 40])
    positions = s.input(np.random.default_rng(0).integers(0, 9, (3, 2, 5)), [3, 2, "t"])
    for layout, interleaved in np.ndindex(2, 2):
        kind = {"mrope_layout": layout, "interleaved": interleaved, "mrope_section": [4, 3, 1]}
        s.output(MS + "MRotaryEmbedding", x, positions, *tables, num_heads=2, rotary_embedding_dim=16, **kind)
    s.check(by_onnxruntime)


@pytest.mark.parametrize("past, length", [(0, 40), (50, 1)])
def test_sparse_attention(past, length):
    s = Sketch()
    qkv = [s.input(normal(2, length, 16 * heads, seed=n), [2, "t", 16 * heads]) for n, heads in enumerate([4, 2, 2])]
    caches = [s.input(normal(2, 2, 64, 16, seed=n)) for n in range(2)]
    starts = np.array([[0, 1, 3, 5, 8], [0, 1, 3, 6, 9]], np.int32)
    columns = np.array([[0, 0, 1, 1, 2, 1, 2, 3, -1], [0, 0, 1, 0, 1, 2, 0, 2, 3]], np.int32)
    lengths = s.input(np.array(past + length, np.int32)), s.input(np.full(2, past + length, np.int32))
    heads = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16, "do_rotary": 1}
    s.output(
        MS + "SparseAttention",
        *qkv,
        *caches,
        starts,
        columns,
        *lengths,
        normal(64, 8),
        normal(64, 8, seed=1),
        count=3,
        **heads,
    )
    got = s.run()
    # ONNX Runtime insists on one buffer for the past and the present.
    session = onnxruntime.InferenceSession(s.model().SerializeToString())
    binding, values = session.io_binding(), {n: onnxruntime.OrtValue.ortvalue_from_numpy(x) for n, x in s.feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output(s.outputs[0])
    for name, cache in zip(s.outputs[1:], caches, strict=True):
        binding.bind_ortvalue_output(name, values[cache])
    session.run_with_iobinding(binding)
    for name, x, want in zip(s.outputs, got, binding.copy_outputs_to_cpu(), strict=True):
        assert_same(x, want, name, atol=1e-4)
