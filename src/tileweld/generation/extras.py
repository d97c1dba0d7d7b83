"""Imports the libraries that only text generation needs, and names the extra that has them."""

from __future__ import annotations

import importlib
from importlib.util import find_spec
from typing import Any

from ..errors import TileweldError


def require(purpose: str, extra: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise TileweldError(f"{purpose} needs {', '.join(missing)}; pip install 'tileweld[{extra}]'")


def library(name: str, purpose: str) -> Any:
    require(purpose, "text", name)
    return importlib.import_module(name)
