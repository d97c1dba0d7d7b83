"""The thread pool: every item once, whoever calls and whenever."""

from __future__ import annotations

import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fresh
import handmade
import numpy as np
import pytest

from tileweld import Model


@pytest.fixture(scope="module")
def launcher() -> Model:
    return handmade.launcher().model()


def launch(model: Model, launches: int, items: int, threads: int, spins: int = 0) -> np.ndarray:
    (tally,) = model.run({"ask": np.array([launches, items, threads, spins])})
    assert sum(map(int, tally[:, 1])) % 2**64 == launches * (items * (items - 1) // 2) % 2**64
    return tally[:, 0]


@pytest.mark.parametrize("threads", [1, 2, 3, 8, -8])
@pytest.mark.parametrize("items", [0, 1, 2, 3, 7, 64, 1001])
def test_each_item_is_done_once(launcher: Model, items: int, threads: int) -> None:
    launch(launcher, 2000, items, threads, spins=20)


@pytest.mark.parametrize("items", [2**23 - 1, 2**23, 2**24, 2**25 - 1, 2**40 + 12345])
def test_counts_beyond_the_width_of_a_share(launcher: Model, items: int) -> None:
    launch(launcher, 50, items, 3)


def test_workers_take_part(launcher: Model) -> None:
    assert any(launch(launcher, 1, 64, 2, spins=200_000)[1] for _ in range(100))


def test_many_callers_share_the_pool(launcher: Model) -> None:
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(lambda i: launch(launcher, 300, 5 + i, 4, spins=50), range(64)))


def test_the_gil_is_released_during_a_run() -> None:
    code = """
    static int64_t run(tw_call *call) {
        int64_t *flags = (int64_t *)call->inputs[0];
        __atomic_store_n(&flags[0], 1, __ATOMIC_SEQ_CST);
        for (int64_t turn = 0; turn < 20000000000; turn++)
            if (__atomic_load_n(&flags[1], __ATOMIC_SEQ_CST)) return TW_OK;
        return TW_NO_MEMORY;
    }"""
    model = handmade.Handmade((handmade.tensor("flags", np.int64, 2),), (), code).model()
    flags = np.zeros(2, np.int64)
    with ThreadPoolExecutor(1) as caller:
        result = caller.submit(model.run, {"flags": flags})
        while not flags[0] and not result.done():
            pass
        flags[1] = 1
        assert result.result() == []


def test_models_share_one_pool_whose_workers_fall_asleep() -> None:
    fresh.run("""
        import pathlib, time
        for model in [handmade.launcher().model() for _ in range(3)]:
            model.run({"ask": np.array([10, 64, 3, 100])})
        tasks = pathlib.Path("/proc/self/task")
        workers = [task for task in tasks.iterdir() if (task / "comm").read_text() == "tileweld\\n"]
        assert len(workers) == 2
        while any((task / "stat").read_text().split()[2] != "S" for task in workers):
            time.sleep(0.01)
        while not model.run({"ask": np.array([1, 64, 3, 200_000])})[0][1:, 0].any():  # and wake again
            pass
    """)


def test_a_child_forked_amid_runs_has_workers_of_its_own() -> None:
    fresh.run("""
        import os, signal, threading
        model, filler, stop = handmade.launcher().model(), handmade.filler(3).model(), False
        def churn():
            while not stop:
                model.run({"ask": np.array([20, 16, 3, 10])})
                filler.run({"ask": np.array([20_000, 100, 1])})
        threads = [threading.Thread(target=churn, daemon=True) for _ in range(2)]
        for thread in threads:
            thread.start()
        for _ in range(20):
            if not (pid := os.fork()):
                signal.alarm(120)
                assert (filler.run({"ask": np.array([20_000, 100, 5])})[2] == 7).all()
                while not model.run({"ask": np.array([1, 64, 2, 50_000])})[0][1, 0]:
                    pass
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0
        stop = True
        for thread in threads:
            thread.join()
    """)


def test_the_runtime_is_clean_under_sanitizers() -> None:
    library = subprocess.run(["gcc", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    if not Path(library).is_absolute():
        pytest.skip("gcc has no AddressSanitizer here")
    fresh.run(
        """
        import contextlib
        from concurrent.futures import ThreadPoolExecutor
        launcher, filler = handmade.launcher().model(), handmade.filler(1100).model()
        def work(i):
            launcher.run({"ask": np.array([50, i, -5, 10])})
            with contextlib.suppress(tileweld.TileweldError):
                filler.run({"ask": [i * 100, i * 100_000, i % 3 - 1]})
        with ThreadPoolExecutor(4) as callers:
            list(callers.map(work, range(24)))
        del launcher, filler
        """,
        CC="gcc",
        TILEWELD_TEST_CFLAGS="-fsanitize=address,undefined -fno-sanitize-recover=all -Wall -Wextra -Werror",
        LD_PRELOAD=library,
        ASAN_OPTIONS="detect_leaks=0",
    )
