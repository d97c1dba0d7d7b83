"""The only ops that may run on the fallback. For each, a test shows that it agrees there with ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import NodeProto

from .expansions import schema_of

# ONNX has no schema of these, so here are their attributes.
_UNKNOWN_TO_ONNX = {
    "com.microsoft.MurmurHash3": {"positive", "seed"},
    "com.microsoft.Tokenizer": {"mark", "mincharnum", "pad_value", "separators", "tokenexp"},
}
WITHOUT_KERNEL = {"RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", *_UNKNOWN_TO_ONNX}

# These are compiled, except on strings, optionals and tensors of an unknown rank, or past their limits.
PAST_LIMITS = {
    "Abs", "Add", "And", "ArgMax", "ArgMin", "Cast", "CastLike", "Ceil", "Clip", "Compress", "Concat",
    "ConcatFromSequence", "Constant", "ConstantOfShape", "Conv", "Cos", "CumSum", "Div", "Einsum", "Equal", "Erf",
    "Exp", "Expand", "Flatten", "Floor", "Gather", "GatherElements", "GatherND", "Gemm", "Greater", "GreaterOrEqual",
    "Identity", "If", "IsNaN", "Less", "LessOrEqual", "Log", "Loop", "MatMul", "Max", "Min", "Mul", "Neg", "NonZero",
    "Not", "OneHot", "OptionalGetElement", "OptionalHasElement", "Or", "Pad", "Pow", "Range", "Reciprocal", "ReduceL1",
    "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum",
    "ReduceSumSquare", "Relu", "Reshape", "Resize", "ReverseSequence", "Round", "ScatterElements", "ScatterND",
    "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SequenceLength",
    "SequenceMap", "Shape", "Shrink", "Sigmoid", "Sign", "Sin", "Size", "Slice", "Softmax", "Split", "SplitToSequence",
    "Sqrt", "Squeeze", "Sub", "Sum", "Tanh", "TfIdfVectorizer", "Tile", "TopK", "Transpose", "Trilu", "Unique",
    "Unsqueeze", "Where", "Xor", "ai.onnx.ml.ArrayFeatureExtractor", "ai.onnx.ml.ZipMap",
}  # fmt: skip
FALLBACK_OPS = WITHOUT_KERNEL | PAST_LIMITS
SINCE = {"Resize": 11, "Softmax": 13}  # onnx.reference gives their older versions the later meaning


def may_fall_back(node: NodeProto, opsets: Mapping[str, int]) -> bool:
    """Never with an attribute that ONNX does not define. The ops in its subgraphs are not looked at."""
    domain = "" if node.domain == "ai.onnx" else node.domain
    name, opset = f"{domain}.{node.op_type}".lstrip("."), opsets.get(domain, 1)
    if name == "Loop" and (not any(node.input[1:2]) or len(node.output) != len(node.input) - 2):
        return False  # onnx.reference needs a condition, and stacks scan outputs in the wrong shape
    if name in _UNKNOWN_TO_ONNX:
        return len(node.input) == 1 and {attribute.name for attribute in node.attribute} <= _UNKNOWN_TO_ONNX[name]
    schema = schema_of(domain, node.op_type, opset) if name in FALLBACK_OPS and opset >= SINCE.get(name, 1) else None
    return schema is not None and all(attribute.name in schema.attributes for attribute in node.attribute)
