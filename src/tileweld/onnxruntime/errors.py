"""ONNX Runtime's exception classes. Each is a TileweldError too.

Which of them ONNX Runtime raises for a bad model or a failed run depends on the part of it that notices. So tileweld
raises a class that derives from each candidate, and whichever a program catches, it catches this one.
"""

from __future__ import annotations

from ..errors import CompilerBug, TileweldError, ToolchainError, UnsupportedError


class Fail(TileweldError): ...


class InvalidArgument(TileweldError): ...


class InvalidGraph(TileweldError): ...


class InvalidProtobuf(TileweldError): ...


class NoSuchFile(TileweldError): ...


class NotImplemented(UnsupportedError): ...


class RuntimeException(TileweldError): ...


class EngineError(TileweldError): ...


class EPFail(TileweldError): ...


class ModelLoaded(TileweldError): ...


class NoModel(TileweldError): ...


class NotFound(TileweldError): ...


class BadModel(InvalidGraph, InvalidProtobuf, InvalidArgument, Fail): ...


class FailedRun(InvalidArgument, Fail, RuntimeException, RuntimeError): ...


class Unsupported(NotImplemented, InvalidGraph, Fail): ...


class BadValue(TileweldError, ValueError): ...


class BadType(TileweldError, TypeError): ...


class BadUse(TileweldError, RuntimeError): ...


def translated(error: TileweldError, otherwise: type[TileweldError]) -> TileweldError:
    """An error of the compiler or of a run, in the class that a program for ONNX Runtime expects."""
    if isinstance(error, CompilerBug) or type(error).__module__ == __name__:
        return error
    if isinstance(error, ToolchainError):
        return Fail(str(error)).with_traceback(error.__traceback__)
    kind = Unsupported if isinstance(error, UnsupportedError) else otherwise
    return kind(*error.args).with_traceback(error.__traceback__)
