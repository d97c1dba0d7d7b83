"""Settings for the whole suite: a cache of its own, no telemetry, and property tests that repeat."""

from __future__ import annotations

import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers of xdist: its threads spin when cores are short

# Examples that compile C are slow at first and quick once cached, so Hypothesis must not time them.
settings.register_profile(
    "repeatable", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):  # an xdist worker inherits the folder, so the runtime is built once
        return
    cache = tempfile.mkdtemp(prefix="tileweld-test-cache-")
    os.environ["TILEWELD_CACHE_DIR"] = cache
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


@pytest.fixture
def only_running(monkeypatch: pytest.MonkeyPatch) -> None:
    """A kernel that can run in steps has no other schedule, so that a small case takes it on a chip."""
    from tileweld.schedule.schedules import Scheduler

    alternatives = Scheduler.alternatives

    def fewer(self, group):
        schedules = alternatives(self, group)
        return [schedule for schedule in schedules if schedule.name == "running"] or schedules

    monkeypatch.setattr(Scheduler, "alternatives", fewer)
