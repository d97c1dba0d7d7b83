"""Two promises about .twm files: old ones open, and their native code is used only while it still fits the runtime."""

from __future__ import annotations

import hashlib
import inspect
import json
import platform
import re
from pathlib import Path

import fresh
import numpy as np
import pytest
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

import tileweld
from tileweld import TileweldError
from tileweld.ascend import Chip
from tileweld.frontends.onnx import fallback, interface
from tileweld.ir import arrays, program, recipes
from tileweld.store import saved_builds as builds
from tileweld.system import array_files
from tileweld.targets.cpu.contract import panels
from tileweld.targets.cpu.runtime import build, saved, shim
from tileweld.targets.cpu.runtime.toolchain import INCLUDE

FORMAT1 = Path(__file__).with_name("format1")  # from tools/save_format_sample.py
ANSWERS = dict(np.load(FORMAT1 / "answers.npz"))
CONTRACTS = {1: "e63f8cf57829ab3d", 2: "ba92004dd504359d"}


def contract_texts():
    """All that saved code and a later release's Python have to agree on."""
    yield (INCLUDE / "abi.h").read_text()
    yield (shim.SOURCES / "shim.c").read_text()
    yield from re.findall(r"^typedef struct.*?^}", (INCLUDE / "tiling.h").read_text(), re.M | re.S)
    yield re.search(r"recipe = \{.*?\n    \}", inspect.getsource(fallback), re.S)[0]
    yield f"{build.LIBRARY} {build.WEIGHTS} {array_files.SPANS} {shim.LIBRARY} {builds.FACTS} {program.SHAPE_COLUMNS}"
    manifest = build.facts_of, build._dump_ports, program.dump_info, program.dump_port, program.Form, program.carriers
    others = program.Fault, program.KernelNotes, builds.SavedBuild.dump, interface.interface_of, interface._argument
    weights = array_files.Span, recipes.Replay, arrays, panels  # a recipe names these functions and formats
    yield from map(inspect.getsource, (*manifest, *others, *weights))


def test_the_contract_has_not_changed_under_its_number():
    code = re.sub(r'/\*.*?\*/|""".*?"""|# [^\n]*|\s', "", "\n".join(contract_texts()), flags=re.S)
    digest = hashlib.sha256(code.encode()).hexdigest()[:16]
    assert CONTRACTS.get(builds.CONTRACT) == digest, (
        "Something that saved native code relies on has changed. Raise CONTRACT in saved_builds.py, so that older "
        f"files are rebuilt, and add the new number to CONTRACTS with the digest {digest!r}."
    )


def check_sample(model):
    for bias, want in (ANSWERS["bias"], "y"), (ANSWERS["bias"][:1], "y_of_first_bias"):
        np.testing.assert_allclose(model.run({"x": ANSWERS["x"], "bias": bias})[0], ANSWERS[want], atol=1e-6)


def test_the_sample_is_as_the_manual_describes_it():
    """Read with nothing of tileweld."""
    content = (FORMAT1 / "cpu.twm").read_bytes()
    assert content[:12] == b"\x89TWM\r\n\x1a\n\1\0\0\0" and content[-8:] == content[:8]
    text = content[-32 - int.from_bytes(content[-32:-24], "little") : -32]
    assert xxh3_128_digest(content[:12] + text) == content[-24:-8]
    index, blobs, offset = json.loads(text), [], 12
    for length, checksum in index["blobs"]:
        blobs.append(content[offset : (offset := offset + length)])
        assert xxh3_128_hexdigest(blobs[-1]) == checksum
    assert offset + len(text) + 32 == len(content)
    assert b"Softmax" in b"".join(blobs[number] for number in index["graph"]["model"])
    assert sum(len(blobs[number]) for number in index["graph"]["external"]["weights.bin"]) == 12 * 5 * 4


def test_format_1_opens_in_this_release():
    """In a process of its own, which takes the file's runtime if its contract is still today's."""
    fresh.run("import test_saved_contract as t; t.check_sample(tileweld.load(t.FORMAT1 / 'cpu.twm'))")


@pytest.mark.parametrize("change", ["contract", "architecture"])
def test_format_1_is_rebuilt_when_its_code_does_not_suit(change, monkeypatch, tmp_path):
    if change == "contract":
        monkeypatch.setattr(builds, "CONTRACT", builds.CONTRACT + 1)
    else:
        monkeypatch.setattr(saved, "platform", type("Other", (), {"machine": lambda: f"not {platform.machine()}"}))
    model = tileweld.load(FORMAT1 / "cpu.twm")
    check_sample(model)
    assert model._dispatcher.first.library.name == build.LIBRARY  # in the cache
    assert (model._dispatcher.options.shapes, model._dispatcher.options.strict) == ({"rows": (1, 64)}, True)
    assert [x.name for x in tileweld.InferenceSession(FORMAT1 / "cpu.twm").get_inputs()] == ["x", "bias"]
    if change == "contract":
        model.save(tmp_path / "renewed.twm", isa=model._dispatcher.first.isa.name)
    monkeypatch.setenv("CC", "/no/such/compiler")
    monkeypatch.setenv("TILEWELD_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(TileweldError, match=r"has to be rebuilt from its graph: its .*CC is set"):
        tileweld.load(FORMAT1 / "cpu.twm")
    if change == "contract":
        check_sample(tileweld.load(tmp_path / "renewed.twm"))


def test_format_1_for_a_chip_opens():
    model = tileweld.load(FORMAT1 / "chip.twm")
    check_sample(model)
    assert model._dispatcher.backend.chip == Chip.named("Ascend910B1", cores=4, ub_bytes=65536)
    assert (model._dispatcher.options.tiling_algorithm, model._dispatcher.options.fuse) == ("AxesReorder", False)
