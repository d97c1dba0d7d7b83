"""Saves a model: its source, its keywords, and for each instruction set the builds that serve every size."""

from __future__ import annotations

import io
import json
import os
import platform
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

from .. import __version__
from ..errors import TileweldError
from ..ir.program import Fault, Guess
from ..ir.trace import Trace
from ..origin import FileOrigin, ModelOrigin
from ..runtime import build, driver
from ..runtime.atomic import replacing
from ..runtime.cache import Cache
from ..runtime.feeds import names_text
from ..runtime.options import Options
from ..runtime.toolchain import NoCompiler
from ..runtime.variants import Variant, for_every_size, why_left_out
from ..targets.cpu.isa import ISAS, Isa, choose, named
from . import builds
from .builds import FACTS, SavedBuild
from .container import Part, Writer, cut
from .keywords import dump_options
from .origin import SavedOrigin


def save(
    path: object,
    origin: FileOrigin,
    options: Options,
    variants: Iterable[Variant] = (),
    isa: object = None,
    on_stage: Callable[[str], None] | None = None,
) -> list[tuple[SavedBuild, Any]]:
    """Returns the builds that it saved, each with its facts."""
    if not isinstance(path, str | os.PathLike):
        raise TileweldError(f"save takes a path, such as 'model.twm', not a {type(path).__name__}")
    held = origin.builds_for(options) if isinstance(origin, SavedOrigin) else []
    isas = _isas(isa, options, held)
    with replacing(os.fsdecode(path), durable=True) as file:
        if origin.recall(cache := Cache()) is None:
            origin.identify(cache, Trace(on_stage))
        if isinstance(origin, ModelOrigin) and origin.reads(path):
            raise TileweldError(f"{os.fsdecode(path)} is the model's own file; save to another, such as 'model.twm'")
        saver = _Saver(file, origin, options, held, on_stage)
        graph = {source.location: saver.writer.add(source.blobs) for source in origin.files()}
        left_out: list[str] = []
        for start in (Variant(), *(each.variant for each in held), *variants) if isas else ():
            for variant, made in for_every_size(start, partial(saver.variant, isas=isas), _faults):
                if reason := why_left_out(variant, made):
                    left_out.append(reason)
        saved = [each for builds_of_one in saver.made.values() for each in builds_of_one]
        rows = [each.dump() for each, _ in saved]
        saver.writer.finish(
            {
                "release": __version__,
                "graph": {"model": graph.pop(None), "external": graph},
                "options": dump_options(options),
                "built": {"contract": builds.CONTRACT, "interface": origin.interface, "builds": rows},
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
    return [Fault("", Guess.PLAIN)] if "needs" in facts else build.faults_in(facts)


def _isas(asked: object, options: Options, held: Sequence[SavedBuild]) -> list[Isa]:
    if options.chip:
        if asked is not None:
            raise TileweldError(f"isa chooses a CPU's instructions, and the target is {options.chip.name}; omit it")
        return []
    if asked is None:
        usual = [name for name, isa in ISAS.items() if isa.architecture == platform.machine()]
        asked = [each.isa for each in held]
        if all(each.obstacle() or options.isa not in (None, each.isa) for each in held):  # none of them serves here
            asked += [*usual, choose(options.isa).name]
    names = [asked] if isinstance(asked, str) else asked
    if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
        raise TileweldError(f"isa must be a name or a list of names, such as ['avx2', 'avx512'], not {asked!r}")
    return [named(name, options.precision) for name in dict.fromkeys(names)]


def _richer(isa: Isa, operand_types: Sequence[str]) -> Iterator[Isa]:
    """The instruction set with those optional features that products of these types gain from."""
    gains = {"vnni": "int8" in operand_types}
    gains["bf16_dot"] = isa.bf16_weights and not {"bfloat16", "float16"}.isdisjoint(operand_types)
    for extra in filter(gains.__getitem__, gains):  # they add up, since no CPU has the second without the first
        richer = replace(isa, **{extra: True})  # type: ignore[arg-type]
        if richer.features != isa.features:
            yield (isa := richer)


class _Saver:
    def __init__(
        self,
        file: BinaryIO,
        origin: FileOrigin,
        options: Options,
        held: Sequence[SavedBuild],
        on_stage: Callable[[str], None] | None,
    ) -> None:
        self.writer, self._origin, self._options, self._held = Writer(file), origin, options, held
        self._on_stage = on_stage or (lambda stage: None)
        self.made: dict[object, list[tuple[SavedBuild, Any]]] = {}

    def variant(self, variant: Variant, isas: Sequence[Isa]) -> list[tuple[SavedBuild, Any]]:
        if variant.key() not in self.made:
            self.made[variant.key()] = [each for isa in isas for each in self._builds(variant, isa)]
        return self.made[variant.key()]

    def _builds(self, variant: Variant, isa: Isa) -> list[tuple[SavedBuild, Any]]:
        """The plainest first."""
        if held := [each for each in self._held if (each.isa, each.variant.key()) == (isa.name, variant.key())]:
            return list(map(self._copy, held))
        try:
            plain, facts = self._make(variant, isa)
            richer = _richer(isa, facts.get("operand_types", ()))
            return [(plain, facts), *(self._make(variant, each) for each in richer)]
        except NoCompiler as error:
            raise NoCompiler(f"saving the model needs a build for {isa.name}, but {error}") from None

    def _copy(self, held: SavedBuild) -> tuple[SavedBuild, Any]:
        assert isinstance(self._origin, SavedOrigin)
        container = self._origin.container
        parts = {name: self.writer.add(container.blobs(part)) for name, part in held.parts.items()}
        return replace(held, parts=parts), json.loads(container.read(held.parts[FACTS]))

    def _make(self, variant: Variant, isa: Isa) -> tuple[SavedBuild, Any]:
        trace = Trace(lambda stage: self._on_stage(f"{isa.name}, {stage}"), f"saving it needs {variant}")
        with ExitStack() as stack:
            entries, files = driver.open_files(self._origin, self._options, variant, isa, trace, stack)
            facts, baseline = entries[0].facts, entries[1].facts
            parts: dict[str, Part] = {FACTS: self.writer.add(cut(io.BytesIO(json.dumps(facts).encode())))}
            for name, file in files.items():
                parts[name] = self.writer.add(cut(file, facts["weights"] if name == build.WEIGHTS else ()))
        features = tuple(dict.fromkeys((*isa.features, *baseline["features"])))
        return SavedBuild(variant, isa.name, baseline["architecture"], features, parts), facts
