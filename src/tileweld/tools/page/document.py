"""Makes one HTML file of the facts and the static files. Its policy lets it run its own script, and load nothing."""

from __future__ import annotations

import base64
import hashlib
import json
from pathlib import Path
from string import Template

from .facts import Page

_STATIC = Path(__file__).parent / "static"
# They make one module, in this order.
_SCRIPTS = ("text", "state", "list", "graph", "code", "details", "plots", "roofline", "memory", "stages", "main")


def render(page: Page) -> str:
    style = _read("page.css")
    script = "\n".join(_read(f"{name}.js") for name in _SCRIPTS)
    # Only a "<" can end the element or start a comment, and all else that is not ASCII is escaped already.
    facts = json.dumps(page, default=vars, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return Template(_read("page.html")).substitute(
        style=style, style_hash=_hash(style), script=script, script_hash=_hash(script), facts=facts
    )


def _read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
