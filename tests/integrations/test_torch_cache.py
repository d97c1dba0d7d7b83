"""A new process takes a graph's trace from the cache if nothing that shapes it has changed, and only then."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._dynamo.utils import counters
from torch.testing import assert_close

from tileweld.integrations import torch_graphs
from tileweld.store.cache import Cache


def start(which):
    command = [sys.executable, Path(__file__).with_name("torch_starts.py"), which]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONHASHSEED": str(len(which))})
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


def test_hits_and_near_misses_agree_with_eager_in_fresh_processes():
    assert all(start("first").values())
    traces = start("second")
    assert traces.pop("guard comes back") == 1  # of its two graphs
    assert {name for name, count in traces.items() if not count} == {
        *("plain", "training", "writes", "frozen", "product", "float", "passed float", "guarded", "in parts"),
        *("other sizes", "other weights", "other options", "both guards"),
    }


@pytest.mark.parametrize("lost", ["nothing", "builds", "traces"])
def test_a_start_does_again_only_what_the_cache_has_lost(lost, monkeypatch):
    def function(x):
        return (x[1:].t() * torch.tensor(7.0)).cos()

    def run():
        torch._dynamo.reset()
        x = torch.randn(5, 3, requires_grad=True)
        ours, theirs = torch.compile(function, backend="tileweld", dynamic=True)(x), function(x)
        assert_close((ours, torch.autograd.grad(ours.sum(), x)), (theirs, torch.autograd.grad(theirs.sum(), x)))

    publish, entries = Cache.publish, []
    monkeypatch.setattr(Cache, "publish", lambda *x, **named: entries.append(publish(*x, **named)) or entries[-1])
    with torch.compiler.config.patch(cache_key_tag=lost):
        run()
        find = Cache.find
        if lost == "builds":
            monkeypatch.setattr(Cache, "find", lambda self, kind, *x: None if kind == "model" else find(self, kind, *x))
        for entry in entries:
            if lost == "traces" and "trace" in entry.files:
                (entry.folder / "trace").write_bytes(b"damaged")
        imports, to_graph, before = [], torch_graphs.to_graph, counters["aot_autograd"]["total"]
        monkeypatch.setattr(torch_graphs, "to_graph", lambda *x: imports.append(x) or to_graph(*x))
        run()
    assert counters["aot_autograd"]["total"] - before == (lost == "traces")
    assert lost == "traces" or len(imports) == (2 if lost == "builds" else 0)
