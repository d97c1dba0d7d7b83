"""Finds the programs that some tests need. Such a test skips without its program, except in CI."""

import os
import shutil

import pytest


def require(name):
    if path := shutil.which(name):
        return path
    (pytest.fail if os.environ.get("TILEWELD_TEST_EVERYTHING") == "1" else pytest.skip)(f"{name} is not installed")
