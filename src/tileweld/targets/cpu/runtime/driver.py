"""Gets a build: from the cache if it is there, and by compiling otherwise."""

from __future__ import annotations

import platform
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, BinaryIO

from ....errors import LimitError, TileweldError
from ....ir.limits import MEMORY_BYTES
from ....ir.program import Deferral, Program
from ....ir.variants import Variant
from ....options import Options
from ....system.collector import collecting_seldom
from ....system.digests import digest, sources_digest
from ....system.entries import Damaged, Entry, discard
from ....system.machine import Machine
from ...backend import BuildCache, Request
from ..isa import Isa, lacking
from . import build, shim
from .build import Build
from .toolchain import compiler_identity, require_compiler, settings_digest

if TYPE_CHECKING:
    from .background_builds import BackgroundBuilds

_ATTEMPTS = 3  # another process may evict an entry between its writing and its reading


# Makes the program. Its argument takes a support unit that the program is likely to have, and builds it meanwhile.
Compile = Callable[[Callable[[str], None]], Program | Deferral]


def obtain(request: Request, options: Options, isa: Isa, machine: Machine, compile: Compile) -> Build | Deferral:
    source, variant, cache, trace = request.source, request.variant, request.cache, request.trace

    def load(entry: Entry, runtime: shim.Shim, *, cached: bool) -> Build | Deferral | None:
        try:
            return build.load(entry, runtime, isa, machine, cached=cached, shared=request.weights)
        except Damaged:
            discard(entry.folder)
            return None

    builder = compiler_identity()
    identity = source.recall()
    entry = cache.find("model", _key(identity, options, variant, isa), builder) if identity else None
    if entry and (runtime := _cached_runtime(cache, builder)) and (result := load(entry, runtime, cached=True)):
        return result

    from .background_builds import BackgroundBuilds  # a warm start needs nothing that it imports

    with ExitStack() as stack:
        stack.enter_context(collecting_seldom())
        background = stack.enter_context(BackgroundBuilds(cache, require_compiler(), isa, trace))
        key = _key(identity or source.identify(trace), options, variant, isa)
        stack.enter_context(cache.turn(key))
        for _ in range(_ATTEMPTS):
            found = cache.find("model", key, builder)
            entry = found or _make(request, compile, isa, key, background)
            with trace.stage("load"):
                runtime = _load_runtime(background.runtime.result())
                if runtime and (result := load(entry, runtime, cached=found is not None)):
                    return result
    raise _unreadable(cache)


def open_files(
    request: Request, options: Options, isa: Isa, compile: Compile, stack: ExitStack
) -> tuple[tuple[Entry, Entry], dict[str, BinaryIO]]:
    """The entries of a build and of its runtime, and their files. Nothing is loaded, so they may be for any CPU."""
    source, variant, cache, trace = request.source, request.variant, request.cache, request.trace
    builder = compiler_identity()
    key = _key(source.recall() or source.identify(trace), options, variant, isa)
    for _ in range(_ATTEMPTS):
        entry = cache.find("model", key, builder)
        # One compiler has to have made both, since the runtime's facts say what that compiler takes for granted.
        runtime = entry and cache.find("runtime", shim.key(), entry.folder.name.rpartition("-")[2])
        if not entry or not runtime:
            from .background_builds import BackgroundBuilds

            with BackgroundBuilds(cache, require_compiler(), isa, trace) as background, cache.turn(key):
                _require_architecture(isa, background.baseline()["architecture"])
                entry = cache.find("model", key, builder) or _make(request, compile, isa, key, background)
                runtime = background.runtime.result()
        try:
            files = {name: each.checked_file(name, stack) for each in (entry, runtime) for name in each.files}
        except Damaged as damage:
            discard(damage.args[0])
            continue
        if runtime.facts["architecture"] != platform.machine() or lacking(runtime.facts["features"]):
            # A start with no compiler takes any compiler's entries, and could not run these.
            discard(entry.folder)
            discard(runtime.folder)
        return (entry, runtime), files
    raise _unreadable(cache)


def _require_architecture(isa: Isa, architecture: str) -> None:
    if isa.architecture not in (None, architecture):
        raise TileweldError(
            f"{isa.name} is for {isa.architecture}, and the C compiler builds for {architecture}; "
            f"set CC to a compiler for {isa.architecture}, such as {isa.architecture}-linux-gnu-gcc"
        )


def _key(identity: str, options: Options, variant: Variant, isa: Isa) -> str:
    return digest(sources_digest(), settings_digest(), identity, options.key(), repr(variant.key()), repr(isa))


def _unreadable(cache: BuildCache) -> TileweldError:
    return TileweldError(f"what is written to the cache in {cache.root} does not read back; set TILEWELD_CACHE_DIR")


def _make(request: Request, compile: Compile, isa: Isa, key: str, background: BackgroundBuilds) -> Entry:
    """A function of its own, so that the program's weights are freed before the packed ones are loaded."""
    cache, trace = request.cache, request.trace
    trace.announce(request.source, isa.name)
    result = compile(background.foresee)
    if isinstance(result, Program):
        if result.weight_bytes > MEMORY_BYTES:
            raise LimitError(
                f"the model's constants take {result.weight_bytes:,} bytes, more than this machine's memory"
            )
        return background.make(result, key, trace)
    with cache.scratch() as folder:
        return cache.publish(folder, "model", key, require_compiler().identity, build.facts_of(result, trace.seconds))


def _cached_runtime(cache: BuildCache, builder: str | None) -> shim.Shim | None:
    if runtime := shim.loaded():
        return runtime
    entry = cache.find("runtime", shim.key(), builder)
    return _load_runtime(entry) if entry else None


def _load_runtime(entry: Entry) -> shim.Shim | None:
    try:
        return shim.load(entry)
    except Damaged:
        discard(entry.folder)
        return None
