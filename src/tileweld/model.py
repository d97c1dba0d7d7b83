"""`Model`, the public face of a compiled model."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from numpy.typing import ArrayLike, NDArray

from .dispatch import Dispatcher
from .errors import TileweldError, UnsupportedError
from .ir.program import Kernel, TensorInfo
from .store.keywords import dump_options
from .store.saved import SavedSource
from .store.sources import FileSource
from .stream import Stream
from .targets.feeds import shape_text


class Model:
    """What `compile` and `load` return. It runs at any size, from any number of threads, and can be pickled."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._call = dispatcher, dispatcher.call

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The name, dtype and shape of each input. A size is a number, or the name of a symbol."""
        return self._dispatcher.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The name, dtype and shape of each output, in the order that `run` returns them."""
        return self._dispatcher.outputs

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """The name, source ops and generated code of each fused group.

        A model whose sizes depend on the values of an input has none until it has run.
        """
        return self._dispatcher.kernels

    def run(self, feeds: Mapping[str, ArrayLike]) -> list[NDArray[Any]]:
        """Computes the outputs from a dict of inputs by name. The arrays are new, and the caller's to keep."""
        outcome = self._call(feeds)
        return outcome if type(outcome) is list else self._dispatcher.run_after(outcome, feeds)

    def stream(self, feeds: Mapping[str, ArrayLike] | None = None) -> Stream:
        """Starts a series of runs, which keeps what `compile` was told is `state`.

        Args:
            feeds: The first values of any of that state. The rest starts as zeros, and empty along an axis that grows.
        """
        return Stream(self._dispatcher, feeds)

    def save(self, path: str | os.PathLike[str], *, isa: str | Sequence[str] | None = None) -> None:
        """Writes a .twm file, which `tileweld.load` opens with no compiler. It serves every size.

        Args:
            path: The file to write. It is replaced in one step.
            isa: The instruction sets to hold code for, which need not run here. By default all of this architecture's,
                such as "avx512" and "avx2"; for a loaded model, those that its file has.
        """
        from .store.saving import save  # a start needs nothing that it imports

        dispatcher = self._dispatcher
        if not isinstance(dispatcher.source, FileSource):
            raise UnsupportedError("a model that was traced from Python cannot be saved; export it to ONNX first")
        save(path, dispatcher.source, dispatcher.options, list(dispatcher.made.values()), isa)

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[Any], str | None]:
        """A public call. A loaded model takes its code along; for any other, the other side builds or finds its own."""
        source, options, api = self._dispatcher.source, self._dispatcher.options, sys.modules[__package__]
        assert isinstance(source, FileSource)
        keywords = dump_options(options, self._dispatcher.backend) | {"threads": options.threads, "isa": options.isa}
        keywords |= {"target": keywords.pop("chip") or "cpu", "precision": str(options.precision)}
        call = partial(api.load if isinstance(source, SavedSource) else api.compile, **keywords)
        if isinstance(content := source.portable(), os.PathLike):
            return call, (str(content),), source.recall()
        return call, (content,), None

    def __setstate__(self, identity: str) -> None:
        """For a model that was pickled by its path."""
        if self._dispatcher.source.recall() != identity:
            raise TileweldError(f"{self._dispatcher.source} has changed since the model was pickled; compile it again")

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{info.name}: {info.dtype}{shape_text(info.shape)}" for info in infos)
            for infos in (self.inputs, self.outputs)
        )
        return f"<tileweld.Model ({inputs}) -> ({outputs}) for {self._dispatcher.backend.name}>"


def dispatcher_of(model: Model) -> Dispatcher:
    return model._dispatcher
