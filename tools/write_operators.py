"""Writes docs/operators.md from the importer's table, the onnx package's schemas and operators.template.md.

Run it after adding an op, or after changing a module's LIMITS or the template: `python tools/write_operators.py`.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from string import Template

from onnx import defs

from tileweld.frontends.onnx import fallback_ops, translate
from tileweld.frontends.onnx.expansions import has_expansion
from tileweld.frontends.onnx.support import OPSETS

TEMPLATE = Path(__file__).with_name("operators.template.md")
PAGE = Path(__file__).parents[1] / "docs" / "operators.md"


def _listed(names: Iterable[str], marked: Collection[str] = ()) -> str:
    """The standard domain first, then each other one after its name."""
    domains = defaultdict(list)
    for domain, dot, op in sorted(name.rpartition(".") for name in names):
        domains[domain].append(op + "†" * (domain + dot + op in marked))
    return "; ".join(f"`{domain}`: " * bool(domain) + ", ".join(ops) for domain, ops in domains.items())


def _items(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{title}:** {text}" for title, text in rows)


def _limits() -> list[tuple[str, str]]:
    rows = []
    for module in pkgutil.iter_modules(translate.__path__, f"{translate.__name__}."):
        for names, refused in getattr(importlib.import_module(module.name), "LIMITS", {}).items():
            if unknown := set(names.split(", ")) - set(translate.TRANSLATORS):
                raise ValueError(f"{module.name} has limits for {sorted(unknown)}, which have no translator")
            rows.append((_listed(names.split(", ")), refused))
    return sorted(rows, key=lambda row: (row[0].startswith("`"), row))


def _expanded() -> set[str]:
    """The ops that have no translator, but an expansion."""
    schemas = (schema for schema in defs.get_all_schemas() if has_expansion(schema.domain, schema.name, OPSETS[-1]))
    return {f"{schema.domain}.{schema.name}".lstrip(".") for schema in schemas} - set(translate.TRANSLATORS)


def page() -> str:
    return Template(TEMPLATE.read_text(encoding="utf-8")).substitute(
        notice=f"<!-- Written by tools/{Path(__file__).name}. Edit tools/{TEMPLATE.name} instead. -->",
        opsets=f"{OPSETS[0]} to {OPSETS[-1]}",
        translated=_items(
            (family, _listed(ops, fallback_ops.PAST_LIMITS)) for family, ops in translate.FAMILIES.items()
        ),
        expanded=_listed(_expanded()),
        without_kernel=_listed(fallback_ops.WITHOUT_KERNEL),
        since=" and ".join(f"{op} needs opset {opset}" for op, opset in fallback_ops.SINCE.items()),
        limits=_items(_limits()),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
