"""A .twm file that is cut short, altered, newer, or changed under a loaded model."""

from __future__ import annotations

import io
import json
import os
import pickle
import shutil

import numpy as np
import pytest
from onnx.helper import make_node as node
from tiny_models import PAIR, build, check, control, feeds, numbers
from xxhash import xxh3_128_digest

import tileweld
from tileweld import TileweldError
from tileweld.dispatch import Dispatcher
from tileweld.store.container import Container, Writer, cuts
from tileweld.targets.cpu.isa import runnable

HERE = runnable()[0].name


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.twm"
    tileweld.compile(control(PAIR | {"offset": ["others", 8]})).save(path, isa=[HERE, "portable"])
    return path.read_bytes()


def index_of(content):
    """Its offset and its JSON, as docs/saved-models.md has it."""
    start = len(content) - 32 - int.from_bytes(content[-32:-24], "little")
    return start, json.loads(content[start:-32])


def with_index(content, index):
    text = json.dumps(index).encode()
    trailer = len(text).to_bytes(8, "little") + xxh3_128_digest(content[:12] + text) + content[:8]
    return content[: index_of(content)[0]] + text + trailer


def flipped(content, offset, bit):
    return content[:offset] + bytes([content[offset] ^ 1 << bit]) + content[offset + 1 :]


def places(content):
    """All of the header and the trailer, both ends of each blob and of the index, and others at random."""
    ends = np.cumsum([12, *(length for length, _ in index_of(content)[1]["blobs"])]).tolist()
    edges = [*range(12), *ends, *(end - 1 for end in ends), *range(len(content) - 33, len(content))]
    return edges + np.random.default_rng(0).integers(len(content), size=300).tolist()


def test_a_flipped_bit_is_an_error(content, tmp_path):
    path = tmp_path / "model.twm"
    for number, offset in enumerate(places(content)):
        path.write_bytes(flipped(content, offset, number % 8))
        with pytest.raises(TileweldError, match="damaged"):
            (tileweld.load, tileweld.compile, tileweld.InferenceSession)[number % 3](path)


def test_a_truncated_or_lengthened_file_is_an_error(content, tmp_path):
    path = tmp_path / "model.twm"
    for altered in *(content[:length] for length in places(content)), content + b"\0", content + content:
        path.write_bytes(altered)
        for source in path, altered:
            with pytest.raises(TileweldError, match="is damaged"):
                tileweld.load(source)


def test_every_bit_of_a_small_file_is_covered():
    writer = Writer(file := io.BytesIO())
    writer.finish({"parts": [writer.add([b"first", b"second", b"first"])]})
    content = file.getvalue()
    assert Container(content, "it").read([0, 1, 0]) == b"firstsecondfirst" and content.count(b"first") == 1
    for bit in range(8 * len(content)):
        with pytest.raises(TileweldError):
            Container(flipped(content, *divmod(bit, 8)), "it").check(1)


def test_threads_read_a_large_file_and_find_its_damage():
    data = np.random.default_rng(0).bytes(17 << 20)
    writer = Writer(file := io.BytesIO())
    part = writer.add(data[start : start + length] for start, length in cuts(io.BytesIO(data), [(1000, 3 << 20)]))
    writer.finish({})
    (container := Container(file.getvalue(), "it")).check(2)
    assert container.read(part) == data
    with pytest.raises(TileweldError, match="fail their checksum"):
        Container(flipped(file.getvalue(), 16 << 20, 0), "it").check(2)


def test_a_newer_format_asks_for_a_newer_release(content):
    with pytest.raises(TileweldError, match=r"format version 2.*upgrade tileweld"):
        tileweld.load(content[:8] + (2).to_bytes(4, "little") + content[12:])


def test_unknown_keys_are_ignored(content):
    check(tileweld.load(with_index(content, index_of(content)[1] | {"comment": "from a later release"})), feeds())


@pytest.mark.parametrize(
    "change",
    [
        {"graph": None},
        {"options": {}},
        {"blobs": 3},
        {"graph": {"model": [10**6], "external": {}}},
        {"graph": {"model": [0], "external": {"../outside": [0]}}},
    ],
)
def test_an_index_that_breaks_the_format_is_an_error(content, change):
    with pytest.raises(TileweldError, match=r"does not follow the \.twm format"):
        tileweld.load(with_index(content, index_of(content)[1] | change))


def test_code_that_the_system_refuses_is_rebuilt(content, monkeypatch):
    index = index_of(content)[1]
    for each in index["built"]["builds"]:
        each["parts"]["model.so"] = index["graph"]["model"]
    check(tileweld.load(with_index(content, index)), feeds())
    monkeypatch.setenv("CC", "/no/such/compiler")
    monkeypatch.setenv("TILEWELD_CACHE_DIR", os.devnull)
    with pytest.raises(TileweldError, match=r"does not load here \(.*ELF"):
        tileweld.load(with_index(content, index))


@pytest.mark.parametrize("fate", ["deleted", "replaced", "truncated", "overwritten"])
def test_a_loaded_model_outlives_its_file(content, tmp_path, fate):
    path, other = tmp_path / "model.twm", tmp_path / "other.twm"
    path.write_bytes(content)
    tileweld.compile(build([node("Add", list(PAIR), ["result"])])).save(other, isa=HERE)
    model = tileweld.load(path)
    fates = {
        "deleted": path.unlink,
        "replaced": lambda: other.replace(path),
        "truncated": lambda: os.truncate(path, 0),
        "overwritten": lambda: shutil.copyfile(other, path),
    }
    fates[fate]()
    check(model, feeds())
    needing_the_file = [
        lambda: check(pickle.loads(pickle.dumps(model)), feeds()),
        lambda: model.save(tmp_path / "again.twm"),
    ]
    for use in needing_the_file:
        if fate in ("deleted", "replaced"):
            use()
        else:
            with pytest.raises(TileweldError, match="has changed since it was loaded"):
                use()
    if fate == "truncated":
        with pytest.raises(TileweldError, match="has changed since it was loaded"):
            Dispatcher(model._dispatcher.source, model._dispatcher.options).run(
                {"pixels": numbers(5, 8), "offset": numbers(1, 8)}
            )
