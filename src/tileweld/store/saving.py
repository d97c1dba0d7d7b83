"""Saves a model: its source, its keywords, and for each instruction set the builds that serve every size."""

from __future__ import annotations

import io
import json
import os
import warnings
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

from .. import __version__
from ..errors import NoCompiler, TileweldError
from ..ir.program import WEIGHTS, Fault, Guess, faults_in
from ..ir.recipes import RECIPES
from ..ir.trace import Trace
from ..ir.variants import Variant, for_every_size, why_left_out
from ..options import Options
from ..system.array_files import SPANS, load_spans
from ..system.atomic import replacing
from ..targets.backend import Backend, Request, backend_for
from ..targets.feeds import names_text
from . import saved_builds
from .cache import Cache
from .container import Part, Writer, cut
from .keywords import dump_options
from .saved import SavedSource
from .saved_builds import COMPRESSED, FACTS, SavedBuild, SavedFiles
from .saved_weights import WeightWriter
from .sources import FileSource, ModelSource


def save(
    path: object,
    source: FileSource,
    options: Options,
    variants: Iterable[Variant] = (),
    isa: object = None,
    on_stage: Callable[[str], None] | None = None,
) -> list[tuple[SavedBuild, Any]]:
    """Returns the builds that it saved, each with its facts."""
    if not isinstance(path, str | os.PathLike):
        raise TileweldError(f"save takes a path, such as 'model.twm', not a {type(path).__name__}")
    held = source.builds_for(options) if isinstance(source, SavedSource) else []
    backend = backend_for(options)
    isas = backend.isas_to_save(isa, [each.platform for each in held])
    with replacing(os.fsdecode(path), durable=True) as file, ExitStack() as stack:
        if source.recall() is None:
            source.identify(Trace(on_stage))
        if isinstance(source, ModelSource) and source.reads(path):
            raise TileweldError(f"{os.fsdecode(path)} is the model's own file; save to another, such as 'model.twm'")
        saver = _Saver(file, source, backend, held, on_stage)
        graph = {each.location: saver.weights.add_source(each) for each in stack.enter_context(source.files())}
        left_out: list[str] = []
        for start in (Variant(), *(each.variant for each in held), *variants) if isas else ():
            for variant, made in for_every_size(start, partial(saver.variant, isas=isas), _faults):
                if reason := why_left_out(variant, made):
                    left_out.append(reason)
        saved = [each for builds_of_one in saver.made.values() for each in builds_of_one]
        rows = [each.dump() for each, _ in saved]
        attached = {name: saver.writer.add(cut(io.BytesIO(data))) for name, data in source.attached.items()}
        saver.writer.finish(
            {
                "release": __version__,
                "graph": {"model": graph.pop(None), "external": graph},
                **({"attached": attached} if attached else {}),
                "options": dump_options(options, backend),
                "built": {"contract": saved_builds.CONTRACT, "interface": source.interface, "builds": rows},
            }
        )
    if saved and all("needs" in facts for _, facts in saved):
        warnings.warn(
            f"the model's sizes depend on the values of {names_text(saved[0][1]['needs'])}, so the file holds no "
            "code yet; run the model on each value that it is to serve, and then save it",
            stacklevel=3,
        )
    elif left_out:
        warnings.warn(f"the file needs a compiler for some sizes of its inputs: {left_out[0]}", stacklevel=3)
    return saved


def _faults(builds_of_one: Sequence[tuple[SavedBuild, Any]]) -> Iterable[Fault]:
    """The general build may measure a shape whose values any other has to know."""
    facts = builds_of_one[0][1]
    return [Fault("", Guess.PLAIN)] if "needs" in facts else faults_in(facts)


class _Saver:
    def __init__(
        self,
        file: BinaryIO,
        source: FileSource,
        backend: Backend,
        held: Sequence[SavedBuild],
        on_stage: Callable[[str], None] | None,
    ) -> None:
        self.writer, self._source, self._backend, self._held = Writer(file), source, backend, held
        self.weights = WeightWriter(self.writer)
        self._on_stage = on_stage or (lambda stage: None)
        self.made: dict[object, list[tuple[SavedBuild, Any]]] = {}

    def variant(self, variant: Variant, isas: Sequence[str]) -> list[tuple[SavedBuild, Any]]:
        if variant.key() not in self.made:
            self.made[variant.key()] = [each for isa in isas for each in self._builds(variant, isa)]
        return self.made[variant.key()]

    def _builds(self, variant: Variant, isa: str) -> list[tuple[SavedBuild, Any]]:
        if held := [each for each in self._held if (each.platform.isa, each.variant.key()) == (isa, variant.key())]:
            return list(map(self._copy, held))
        trace = Trace(lambda stage: self._on_stage(f"{isa}, {stage}"), f"saving it needs {variant}")
        try:
            with ExitStack() as stack:
                made = self._backend.builds_to_save(Request(self._source, variant, Cache(), trace), isa, stack)
                return [(SavedBuild(variant, needs, self._add(facts, files)), facts) for needs, facts, files in made]
        except NoCompiler as error:
            raise NoCompiler(f"saving the model needs a build for {isa}, but {error}") from None

    def _copy(self, held: SavedBuild) -> tuple[SavedBuild, Any]:
        assert isinstance(self._source, SavedSource)
        container = self._source.container
        parts = {name: self.writer.add(container.blobs(part)) for name, part in held.parts.items()}
        return replace(held, parts=parts), SavedFiles(container, held.parts).facts

    def _add(self, facts: Any, files: Mapping[str, BinaryIO]) -> dict[str, Part]:
        contents, parts = {FACTS: json.dumps(facts).encode()}, {}
        contents |= {name: b"".join(cut(file)) for name, file in files.items() if name != WEIGHTS}
        if WEIGHTS in files:
            spans = load_spans(contents[WEIGHTS + SPANS])
            parts[WEIGHTS], contents[RECIPES] = self.weights.add(files[WEIGHTS], spans, contents[RECIPES])
        for name, data in contents.items():
            parts[name] = self.writer.add(cut(io.BytesIO(zlib.compress(data) if name.endswith(COMPRESSED) else data)))
        return parts
