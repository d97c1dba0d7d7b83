"""examples/ray_batch.py, on a Ray of its own: on loopback, with no statistics and no dashboard."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import fresh
import numpy as np
import pytest
from tiny_models import answer, control, feeds

import tileweld

EXAMPLE = Path(__file__).parents[1] / "examples/ray_batch.py"


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")
def test_workers_with_no_compiler_run_every_row(tmp_path):
    tileweld.compile(control()).save(tmp_path / "model.twm")
    np.savez(tmp_path / "rows.npz", **(rows := feeds(101)))
    command = [sys.executable, EXAMPLE, "--model", "model.twm", "--input", "rows.npz", "--output", "results.npz"]
    bare = fresh.environment(CC="/no/such/compiler", TILEWELD_CACHE_DIR=tmp_path / "cache")
    done = subprocess.run(command, cwd=tmp_path, env=bare, capture_output=True, text=True, timeout=fresh.LIMIT_S)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "results.npz")["result"], answer(rows), strict=True)
    assert not (tmp_path / "cache").exists()
