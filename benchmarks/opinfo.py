"""Runs PyTorch's own float32 OpInfo samples on the backend in strict mode, beside eager PyTorch.

python benchmarks/opinfo.py [--samples N] [--part I/N] [NAME ...]

An OpInfo passes if all its samples agree. Those that PyTorch decomposes to Core ATen are counted apart from the others.
"""

from __future__ import annotations

import argparse
import collections
import copy
import random
import warnings

import torch
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

import tileweld

PASSED, REFUSED, WRONG, CRASHED, OUTSIDE = "passed", "refused", "wrong", "crashed", "untraceable"
# Their values are undefined or random, so only types and shapes are compared.
UNCOMPARED = ("empty", "new_empty", "rand", "dropout", "bernoulli", "normal", "uniform", "rrelu", "resize")


def opinfos():
    return {
        op.full_name: op
        for op in op_db
        if torch.float32 in op.supported_dtypes("cpu") and not op.name.startswith("jiterator")
    }


def samples_of(op, most):
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", torch.float32))
    return random.Random(0).sample(samples, min(most, len(samples))) if most else samples


def is_core(function, calls):
    """Whether PyTorch's own decompositions leave nothing but Core ATen. None if Dynamo makes no whole graph of it."""

    class Verdict(Exception):
        pass

    def judge(module, _):
        targets = (node.target for node in module.graph.nodes if isinstance(node.target, torch._ops.OpOverload))
        raise Verdict(
            all(torch.Tag.core in op.tags or op.__name__.startswith(("_assert", "lift_", "detach")) for op in targets)
        )

    torch._dynamo.reset()
    try:
        backend = aot_autograd(fw_compiler=judge, decompositions=core_aten_decompositions())
        torch.compile(function, backend=backend, fullgraph=True, dynamic=False)(calls)
    except Exception as error:
        cause = getattr(error, "inner_exception", None)
        return cause.args[0] if isinstance(cause, Verdict) else None
    return None


def judge(op, most=0):
    """Whether it is Core ATen, the outcome, and its reason. Its samples are one graph, since compiles cost most."""
    calls, name = [(x.input, x.args, x.kwargs) for x in samples_of(op, most)], op.name.rpartition(".")[2]
    target = op.op

    def function(calls):
        return [target(first, *arguments, **keywords) for first, arguments, keywords in calls]

    if (core := is_core(function, calls)) is None:
        return False, OUTSIDE, ""
    return core, *compare(function, calls, name)


def compare(function, calls, name):
    unwritten = copy.deepcopy(calls)  # samples share tensors, such as a batch norm's statistics, that the ops update
    torch._dynamo.reset()
    try:
        got = torch.compile(function, backend="tileweld", fullgraph=True, dynamic=False, options={"strict": True})(
            calls
        )
    except tileweld.UnsupportedError as error:
        return REFUSED, str(error)
    except Exception as error:
        return CRASHED, f"{type(error).__name__}: {error}"
    try:
        for ours, theirs in zip(tree_leaves(got), tree_leaves(function(unwritten)), strict=True):
            if any(word in name for word in UNCOMPARED):
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            else:
                loose = getattr(theirs, "dtype", None) in (torch.float16, torch.bfloat16)
                torch.testing.assert_close(
                    ours, theirs, equal_nan=True, **{} if loose else {"rtol": 1e-4, "atol": 1e-4}
                )
    except AssertionError as error:
        return WRONG, str(error)
    return PASSED, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--samples", type=int, default=0, help="at most so many of each OpInfo's, drawn with a seed")
    parser.add_argument("--part", default="0/1", help="every N-th OpInfo, from the I-th")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    first, step = map(int, args.part.split("/"))
    ops, counts = opinfos(), {True: collections.Counter(), False: collections.Counter()}
    for name in (args.names or sorted(ops))[first::step]:
        core, outcome, reason = judge(ops[name], args.samples)
        counts[core][outcome] += 1
        print(f"{name}: {outcome} {' '.join(reason.split())[:240]}", flush=True)
    print(f"Core ATen: {dict(counts[True])}\nothers: {dict(counts[False])}")
    both = counts[True] + counts[False]
    return int(both[WRONG] + both[CRASHED] > 0 or counts[True][PASSED] < 4 * counts[True][REFUSED])


if __name__ == "__main__":
    raise SystemExit(main())
