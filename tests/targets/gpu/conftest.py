"""These tests run on the GPU at hand, or else on Triton's interpreter, where each access is checked."""

import bisect
import os
import weakref

import numpy as np
import pytest
import torch
from triton.runtime.interpreter import interpreter_builder

from tileweld.targets.gpu.interpreter import Interpreter

HAS_GPU = torch.cuda.is_available() and "TRITON_INTERPRET" not in os.environ


@pytest.fixture(autouse=True)
def tritons_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))


@pytest.fixture
def place():
    """Of the tensors that are on the device."""
    return "cuda" if HAS_GPU else "cpu"


@pytest.fixture
def target(request):
    return "cuda" if HAS_GPU else request.getfixturevalue("interpreted")


@pytest.fixture
def interpreted(monkeypatch):
    """New memory is NaN, and a load or a store outside what a launch was given fails."""
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    tensors, ends = weakref.WeakValueDictionary(), []
    empty, address = Interpreter.empty, torch.Tensor.data_ptr

    def poisoned(self, shape, dtype):
        tensor = empty(self, shape, dtype)
        tensor.untyped_storage().fill_(0xFF) if tensor.numel() < 1 << 24 else None
        return tensor

    def noted(tensor):
        tensors[address(tensor)] = tensor
        return address(tensor)

    def checking(access, mask_at):
        def checked(pointers, *rest):
            used = pointers.data[np.broadcast_to(rest[mask_at].data, pointers.data.shape)]
            if used.size:
                ends[:] = sorted(tensors)
                start = ends[bisect.bisect(ends, used.min()) - 1]
                assert start <= used.min() and used.max() < start + tensors[start].nbytes, "a stray access"
            return access(pointers, *rest)

        return checked

    monkeypatch.setattr(Interpreter, "empty", poisoned)
    monkeypatch.setattr(torch.Tensor, "data_ptr", noted)
    for name, mask_at in ("create_masked_load", 0), ("create_masked_store", 1):
        monkeypatch.setattr(interpreter_builder, name, checking(getattr(interpreter_builder, name), mask_at))
    return "cuda:sm_90"
