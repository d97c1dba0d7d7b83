"""The ops of `ai.onnx.ml`. They follow ONNX Runtime's conventions, since exporters are written against those."""

from __future__ import annotations

from . import encoders, features, linear, svm, trees

OPS = {
    f"ai.onnx.ml.{name}": translator
    for module in (encoders, features, linear, svm, trees)
    for name, translator in module.OPS.items()
}
