"""A seeded subset of PyTorch's own OpInfo samples. benchmarks/opinfo.py runs them all."""

import random

import pytest

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("part", range(2))
def test_opinfos_agree_with_eager_pytorch(part):
    import opinfo  # seconds, which only the workers that get this test should pay

    ops = opinfo.opinfos()
    names = random.Random(0).sample(sorted(ops), 30)[part::2]
    outcomes = {name: opinfo.judge(ops[name], most=3) for name in names}
    assert not {
        name: reason for name, (outcome, reason) in outcomes.items() if outcome in (opinfo.WRONG, opinfo.CRASHED)
    }
    passed, refused = ([outcome for outcome, _ in outcomes.values()].count(x) for x in (opinfo.PASSED, opinfo.REFUSED))
    assert passed >= max(4 * refused, 5)
