"""Every op that may run on the fallback agrees there with ONNX Runtime, in every opset that takes its cases."""

import itertools

import numpy as np
import onnx.parser
import pytest
from onnx import helper, numpy_helper
from onnx_sketch import Sketch, assert_same, by_onnxruntime, normal
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from tileweld.frontends.onnx.evaluator import evaluator
from tileweld.frontends.onnx.fallback_ops import FALLBACK_OPS, may_fall_back

OPSETS = 7, 9, 10, 11, 13, 16, 18, 21, 23
REFUSALS = errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.NotImplemented


def texts(*rows):
    return np.array(rows, object)


X, Y, WORDS = normal(2, 3, 4), normal(3, 1), texts(["b", "é", ""], ["a b", "b", "Zz"])
WHOLE, DIVISORS, FLAGS = np.array([[-7, 7, 0], [2**53 + 1, -1, 5]]), np.array([2, -2, 3]), np.array([True, False, True])
EDGES = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 0.5, 1.5, -2.5, 100, -100])
PHRASES = texts("a b  c", " a\tb ", "", " ", "a,,b,", ",", "é, ü")
CASES = {}


def case(ops, *operands, count=1, **attributes):
    for op in ops.split():
        CASES.setdefault(op, []).append((operands, count, attributes))


def graph(text):
    return onnx.parser.parse_graph(text)


# Strings and maps
SENTENCES = texts("The first, café: a_b 12", "", "abab  ab a", "é ü,,x")
PATTERNS = "[a-zA-Z0-9_]+", ".", r"\b\w\w+\b", "a|ab|aba", r"a?(ab)*\b", r"\S+?", "(?i)t.e"
RULES = [{"tokenexp": x} for x in PATTERNS] + [{"separators": x} for x in ([""], [" ", ",|,,"], [r"\s*"])]
for rule, (mark, least) in itertools.product(RULES, [(0, 1), (1, 1), (1, 2)]):
    if least == 1 or rule not in ({"tokenexp": "."}, {"separators": [""]}):
        for x in SENTENCES, SENTENCES.reshape(2, 2), texts("", ""):
            case("com.microsoft.Tokenizer", x, mark=mark, mincharnum=least, pad_value="#", **rule)
for x in SENTENCES, WHOLE, np.int32([1, -5]), X[0]:
    case("com.microsoft.MurmurHash3", x)
    case("com.microsoft.MurmurHash3", x, seed=42, positive=0)
case("StringConcat", WORDS, texts("!", "", "ß"))
for delimiter, most in itertools.product((None, "", ",", ", "), (None, 0, 1, 2)):
    case("StringSplit", PHRASES, count=2, delimiter=delimiter, maxsplit=most)
case("StringSplit", WORDS[:0], count=2)
for action, sensitive, stops in itertools.product(("NONE", "LOWER", "UPPER"), (0, 1), (None, ["the", "É"])):
    for words in texts("The", "the", "the cat", "é", "É", "Straße", "", "ΟΔΟΣ"), texts(["the", "the"]):
        case(
            "StringNormalizer",
            words,
            case_change_action=action,
            is_case_sensitive=sensitive,
            stopwords=stops,
            locale="C.UTF-8",
        )
for pattern in r"\w+", r"\d*", r"(?i)z+|É", r"(?i)\w+", r"a\b.*", r".", r"[^a]{1,2}$":
    case("RegexFullMatch", texts(*WORDS.ravel(), "٣", "3", "b\n", "\n"), pattern=pattern)
case("ai.onnx.ml.ZipMap", X[0], classlabels_int64s=[5, 3, 8, -1])
case("ai.onnx.ml.ZipMap", X[0, 0], classlabels_strings=["b", "a", "é", "a"])
for x in WORDS, WORDS[0]:
    case("ai.onnx.ml.ArrayFeatureExtractor", x, [[2], [0], [2], [1]])
for x in EDGES, np.array([0.1, 1 / 3, 1e17, 1e-7]), WHOLE, FLAGS, np.float16([0.1]), WORDS:
    case("Cast", x, to=onnx.TensorProto.STRING)
    case("CastLike", x, WORDS)
for dtype in np.float32, np.float64, np.int64, np.uint8, np.bool_:
    for x in texts("1", "0", "2.5", "0.5", "1e2", " 3", "-1", str(2**53 + 1)), abs(X) * 9:
        case("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        case("CastLike", x, np.zeros(1, dtype))
case("Cast", texts("NaN", "-INF", "+inf"), to=onnx.TensorProto.FLOAT)
case("Constant", value_string="é")
case("Constant", value_strings=["a", ""])
case("Equal", WORDS, WORDS[0])
grams = {"min_gram_length": 1, "max_gram_length": 2, "ngram_counts": [0, 2]}
for mode, skips, weights in itertools.product(("TF", "IDF", "TFIDF"), (0, 2), (None, [1.0, 2.0, 3.0, 4.0])):
    rest = grams | {"mode": mode, "max_skip_count": skips, "weights": weights, "ngram_indexes": [2, 0, 3, 1]}
    case("TfIdfVectorizer", texts([*"abaabc"], [*"bbcaba"]), pool_strings=[*"ababba"], **rest)
    case("TfIdfVectorizer", np.array([1, 2, 1, 1, 2]), pool_int64s=[1, 2, 1, 2, 2, 1], **rest)

# Moving elements
for x in WORDS, X[0, :2, :3]:
    case("Constant", value=numpy_helper.from_array(x))
    case("Identity Shape Size Transpose Flatten", x)
    case("Shape", x, start=-1)
    case("Flatten", x, axis=0)
    case("Concat", x, x[:, :1], axis=1)
    case("Concat", x, x[:0], axis=-2)
    case("Compress", x, FLAGS[:2], axis=1)
    case("Compress", x, FLAGS)
    case("Expand", x[:, None], [2, 1, 2, 1])
    case("Tile", x, [2, 3])
    case("Where", FLAGS, x, x[:1, :1])
    for shape in [-1], [0, 1, -1], [3, 2]:
        case("Reshape", x, shape)
    for indices in 1, [[2, 0], [-1, 1]], np.zeros(0, np.int64), np.zeros((2, 0), np.int64):
        case("Gather", x, indices, axis=1)
    case("GatherElements", x, [[2, -1], [0, 1]], axis=1)
    case("GatherElements", x, [[1, 0, 1]])
    case("GatherND", x, [[[1, -1]], [[0, 0]]])
    case("GatherND", x, [[1], [0]])
    case("GatherND", x, [[2], [0]], batch_dims=1)
    case("ScatterElements", x, [[2], [-3]], x[::-1, :1], axis=1)
    case("ScatterND", x, [[1, 2], [0, -1]], x[0, :2])
    case("ReverseSequence", x, [2, 3], batch_axis=0, time_axis=1)
    case("ReverseSequence", x, [2, 1, 2])
    case("Slice", x, starts=[1], ends=[9], axes=[1])
    case("Slice", x, [0, -2], [1, 2**63 - 1])
    case("Slice", x, [9], [-9], [-1], [-2])
    case("Split", x, count=2, axis=1, split=[1, 2])
    case("Split", x, [1, 2], count=2, axis=-1)
    case("Split", x, count=2, axis=1, num_outputs=2)
    case("Split", x, count=2)
    case("Squeeze", x[None, :, None])
    case("Squeeze", x[None, :, None], axes=[0, 2])
    case("Squeeze", x[None, :, None], [2, 0])
    case("Squeeze", x[None, :, None], [-2])
    case("Unsqueeze", x, axes=[0, 3])
    case("Unsqueeze", x, axes=[2, 0])
    case("Unsqueeze", x, [-1, 0])
    case("OneHot", np.array([0, -1, 5]), 3, x[0, :2], axis=0)
    for ordered in 0, 1:
        case("Unique", np.concatenate([x, x[::-1]]), count=4, sorted=ordered)
        case("Unique", x, sorted=ordered)
    case("OptionalGetElement OptionalHasElement", x)
    listed = ("SequenceConstruct", x, x[:1], x[::-1])
    case("SequenceConstruct", x, x[0])
    case("SequenceLength SequenceErase Identity", listed)
    case("SequenceInsert", listed, x[0])
    for position in 0, 1, -1:
        case("SequenceAt SequenceErase", listed, position)
        case("SequenceInsert", listed, x[0], position)
    case("SequenceInsert", listed, x[0], 3)
    case("ConcatFromSequence", listed, axis=0)
    for axis in 0, -1:
        case("ConcatFromSequence", ("SequenceConstruct", x, x), axis=axis, new_axis=1)
    case("SplitToSequence", x, axis=1, keepdims=0)
    case("SplitToSequence", x, 2, axis=1)
    case("SplitToSequence", x, [1, 2], axis=-1)
case("OptionalHasElement", None)
case("Unique", X[[1, 0, 1]], count=4, sorted=0, axis=0)
case("SequenceEmpty")
case("ConstantOfShape", [2, 0, 3])
case("ConstantOfShape", [2, 3], value=numpy_helper.from_array(np.array([7])))
for mode in "constant", "edge", "reflect", "wrap":
    case("Pad", X, [0, 1, 2, 0, 2, 1], mode=mode)
    case("Pad", X, [1, 2], np.float32(3), [-1], mode=mode)
    case("Pad", X, [0, -1, 1, 0, 1, -1], mode=mode)
    case("Pad", X, pads=[0, 1, 2, 0, 2, 1], mode=mode)

# Arithmetic
case("Abs Ceil Cos Erf Exp Floor IsNaN Log Neg Reciprocal Relu Round Sigmoid Sign Sin Sqrt Tanh", EDGES)
case("Abs Neg Sign", WHOLE)
case("Not", FLAGS)
case("And Or Xor Equal", FLAGS, FLAGS[:, None])
for operands in (X, Y), (EDGES, EDGES[:, None]), (WHOLE, DIVISORS):
    case("Add Sub Mul Div Equal Less LessOrEqual Greater GreaterOrEqual Max Min", *operands)
case("Sum", X, Y, X)
case("NonZero", X.round())
case("Trilu", X, -1)
case("Trilu", X, upper=0)
case("Einsum", X, X, equation="...ij,...kj->...ki")
case("Einsum", X[0, :, :3], equation="ii")
for largest in 0, 1:
    case("TopK", X.round(), [2], count=2, axis=1, largest=largest)
case("TopK", X.round(), count=2, k=3)
case("Pow", X, Y)
case("Pow", X, np.array(3))
case("Pow", DIVISORS, np.float32(2))
case("Clip", EDGES, np.float32(-1), np.float32(1))
case("Clip", EDGES[3:], None, np.float32(1))
case("Clip", EDGES, min=-1.0, max=1.0)
case("Shrink", np.array([-7, 7, 0, 1]), lambd=1.5, bias=1.0)
case("Shrink", X, lambd=0.5, bias=0.25)
case("Range", 7, -3, -4)
case("Range", np.float32(0), np.float32(1), np.float32(0.3))
for a, b in (X, X[0].T), (X[0, 0], X[0].T), (X, X[0, 0]), (WHOLE % 9, DIVISORS[:, None]):
    case("MatMul", a, b)
case("Gemm", X[0], X[1], Y, transB=1, alpha=0.5, beta=2.0)
case("Gemm", X[0], X[1], transA=1)
for axis in None, 0, 1, -1:
    case("Softmax", X, axis=axis)
    case("ArgMax ArgMin", X.round(), axis=axis, keepdims=0)
    case("ArgMax ArgMin", X.round(), axis=axis, select_last_index=1)
for exclusive, reverse in itertools.product((0, 1), repeat=2):
    case("CumSum", X, -2, exclusive=exclusive, reverse=reverse)
REDUCTIONS = "L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"
for x, keep in itertools.product((abs(X), (X * 3).astype(np.int32) ** 2 + 1), (0, 1)):
    ops = " ".join(f"Reduce{name}" for name in REDUCTIONS if x.dtype.kind == "f" or "Log" not in name)
    case(ops, x, [-1, 0], keepdims=keep)
    case(ops, x, axes=[1], keepdims=keep)
    case(ops, x[:1, :1], keepdims=keep)
    case(ops, x, np.zeros(0, np.int64), noop_with_empty_axes=1, keepdims=keep)
IMAGE = normal(2, 4, 7, 6)
case("Conv", IMAGE, normal(6, 2, 3, 2), normal(6), group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1])
case("Conv", IMAGE[:, :, 0], normal(3, 4, 3))
for padding in "SAME_UPPER", "SAME_LOWER", "VALID":
    case("Conv", IMAGE, normal(3, 4, 2, 3), auto_pad=padding, strides=[2, 2])
COORDINATES = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
for mode, coordinates in itertools.product(("nearest", "linear", "cubic"), COORDINATES):
    for scales in [1, 1, 2.0, 0.5], [1, 1, 1.37, 0.61], [1, 1, 0.2, 1.0]:
        case("Resize", IMAGE[:1, :1], np.float32([]), scales, mode=mode, coordinate_transformation_mode=coordinates)

# Control flow
for x, kind in (WORDS, "string"), (X[0, :2, :3], "float"):
    sides = (graph(f"g () => ({kind}[] y) {{ y = {op}(x1) }}") for op in ("Identity", "Transpose"))
    branches = dict(zip(("then_branch", "else_branch"), sides, strict=True))
    for flag in True, False:
        case("If", np.array(flag), ..., x, **branches)
    body = graph(f"""g (int64 i, bool c, {kind}[] s) => (bool go, {kind}[] t) <int64 two = {{2}}> {{
        go = Less(i, two) t = Concat<axis = 0>(s, s) }}""")
    for most, flag in itertools.product((0, 2, 9, None), (True, False)):
        case("Loop", most, np.array(flag), x, body=body)
    case(
        "SequenceMap",
        ("SequenceConstruct", x, x[:1]),
        body=graph(f"g ({kind}[] e) => ({kind}[] y) {{ y = Transpose(e) }}"),
    )


def sketch(op, opset, operands, count, attributes):
    """An array is an input, and a tuple is another op on arrays. The arrays after `...` are only captured."""
    s = Sketch(opset)

    def name(x):
        return (
            s.step(x[0], *map(name, x[1:])) if isinstance(x, tuple) else s.input(x) if isinstance(x, np.ndarray) else x
        )

    names = [name(x) for x in operands]
    s.output(op, *itertools.takewhile(lambda x: x is not ..., names), count=count, **attributes)
    return s


def with_optionals(model):
    """The inputs of the ops that look into an optional are optionals."""
    for value in model.graph.input if model.graph.node[-1].op_type.startswith("Optional") else ():
        value.type.CopyFrom(helper.make_optional_type_proto(value.type))
    return model


def assert_alike(got, want, label):
    if isinstance(want, list):
        assert isinstance(got, list) and len(got) == len(want), label
        for pair in zip(got, want, strict=True):
            assert_alike(*pair, label)
    elif isinstance(want, dict):
        assert list(got.items()) == list(want.items()), label
    else:  # a tensor's type is set when it is handed back
        assert_same(np.asarray(got).astype(want.dtype), want, label)


def test_the_cases_are_those_of_the_listed_ops():
    assert set(CASES) == FALLBACK_OPS


@pytest.mark.parametrize("op", sorted(FALLBACK_OPS))
def test_an_op_on_the_fallback_agrees_with_onnxruntime(op):
    for number, each in enumerate(CASES[op]):
        compared = 0
        for opset in OPSETS:
            s = sketch(op, opset, *each)
            if not may_fall_back(s.nodes[-1], {"": opset}):
                continue
            try:
                want = by_onnxruntime(model := with_optionals(s.model()), s.feeds)
            except REFUSALS:  # of this form of the op, in this opset
                continue
            with np.errstate(all="ignore"):
                assert_alike(evaluator(model).run(None, s.feeds), want, f"case {number} in opset {opset}")
            compared += 1
        assert compared, f"ONNX Runtime takes case {number} in no opset"
