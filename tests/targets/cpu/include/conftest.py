"""The builds of `vector.h` that every test here runs on."""

import importlib.util

import aarch64
import numpy as np
import pytest
from vector_driver import SYSTEM_CC, ZIG_CC, Driver

from tileweld.targets.cpu.isa import ISAS, runnable

SANITIZERS = ["-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
BUILDS = {isa.name: (SYSTEM_CC, isa, []) for isa in runnable()}
BUILDS["sanitized"] = (SYSTEM_CC, runnable()[0], SANITIZERS)
if importlib.util.find_spec("ziglang"):
    BUILDS |= {f"{isa.name}-zig": (ZIG_CC, isa, []) for isa in runnable() if isa.name != "portable16"}
CROSS_COMPILERS = {"neon-qemu": aarch64.gcc, "neon-qemu-clang": aarch64.clang}


@pytest.fixture(scope="session", params=[*BUILDS, *CROSS_COMPILERS])
def driver(request, tmp_path_factory):
    compiler, isa, flags = BUILDS.get(request.param) or (CROSS_COMPILERS[request.param](), ISAS["neon"], [])
    driver = Driver(compiler, isa, tmp_path_factory.mktemp("vector"), flags)
    yield driver
    driver.close()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
