"""Finds what each input and output of a decoder is for, from what its ONNX file declares."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import TileweldError
from ..ir.program import TensorInfo
from ..targets.feeds import names_text, shape_text

if TYPE_CHECKING:
    from ..frontends.onnx.source import Body


class Role(Enum):
    """An input that is no state, by the names that exporters give it. The first match counts."""

    BRANCH = "use_(cache|past).*"  # of a merged decoder, which has one graph for the first step and one for the rest
    KEEP = ".*logits_to_keep"
    MASK = "(?!.*(encoder|cross|pixel|image|head)).*mask"
    SEEN = "(past|cache)_(seq(uence)?_?)?len(gth)?s?|n_past|start_pos|offset"
    TOTAL = "total_(seq(uence)?_?)?len(gth)?"
    LAST = "seqlens_k"
    POSITIONS = "(.*_)?pos(itions?)?(_ids)?"
    ZEROS = "token_type_ids|beam_idx"
    TOKENS = "(.*_)?(ids|tokens?)|idx|input|x"


class Port(NamedTuple):
    name: str
    type: str
    shape: tuple[int | str | None, ...]

    @property
    def is_whole(self) -> bool:
        return "int" in self.type or "bool" in self.type

    def fits(self, other: Port) -> bool:
        """As far as both declare."""
        sizes = zip(self.shape, other.shape, strict=False)
        differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
        return other.type in (self.type, "") and len(other.shape) in (len(self.shape), 0) and not differs


@dataclass(frozen=True)
class Wiring:
    tokens: str
    logits: str
    roles: Mapping[str, Role]  # of the other inputs that each step feeds
    state: Mapping[str, str]
    shapes: Mapping[str, tuple[int | None, ...]]  # they fix the batch at 1


_TENSES = {"past", "present", "new", "next", "updated", "in", "out", "input", "output", "cache"}


def find_wiring(interface: Mapping[str, Any], state: Mapping[str, str], body: Callable[[], Body]) -> Wiring:
    """`state` is what the user says of it. `body` parses the model, for outputs whose names tell nothing."""
    inputs, outputs = (
        {x["name"]: Port(x["name"], x["type"] or "", tuple(x["shape"] or ())) for x in interface[side]}
        for side in ("inputs", "outputs")
    )
    roles = {name: role for name, port in inputs.items() if name not in state and (role := _role(port))}
    tokens = _tokens([port for name, port in inputs.items() if name not in state], roles)
    logits = _logits([port for name, port in outputs.items() if name not in state.values()])
    pairs = dict(state)

    def left() -> tuple[list[Port], list[Port]]:
        taken = {logits, *pairs.values()}
        olds = [port for name, port in inputs.items() if name not in (*roles, *pairs, tokens.name)]
        return olds, [port for name, port in outputs.items() if name not in taken]

    pairs |= _by_name(*left())
    for port in left()[0] if Role.MASK not in roles.values() else ():
        # Of the whole numbers, only a mask is longer than the new tokens.
        if port.is_whole and len(port.shape) == 2 and isinstance(length := port.shape[1], str) and "+" in length:
            roles[port.name] = Role.MASK
    if all(left()):
        pairs |= _by_flow(*left(), body())
    if unknown := [port.name for port in left()[0]]:
        raise TileweldError(
            f"cannot tell what to feed to {names_text(unknown)}. Name a mask "
            "'attention_mask' and positions 'position_ids', and pair a cache with its output as in "
            "state={'past_in': 'present_out'}. A decoder takes nothing else, such as an encoder's states or images"
        )
    roles.pop(tokens.name, None)
    batch = tokens.shape[0] if len(tokens.shape) == 2 else None

    def sizes(port: Port) -> tuple[int | None, ...]:
        first = port.name not in pairs and len(port.shape) == len(tokens.shape) == 2
        is_batch = ((size and size == batch) or (first and axis == 0) for axis, size in enumerate(port.shape))
        return tuple(1 if found else None for found in is_batch)

    if isinstance(batch, int) and batch != 1:
        raise TileweldError(f"the input {tokens.name!r} takes {batch} sequences at once; export it for one, or for any")
    for port in tokens, *(inputs[name] for name, role in roles.items() if role is Role.MASK):
        if port.shape and isinstance(length := port.shape[-1], int) and (length != 1 or port is not tokens):
            raise TileweldError(f"the input {port.name!r} has the fixed length {length}; export it with a dynamic one")
    shapes = {name: fixed for name, port in inputs.items() if any(fixed := sizes(port))}
    return Wiring(tokens.name, logits, roles, pairs, shapes)


def _role(port: Port) -> Role | None:
    role = next((role for role in Role if re.fullmatch(role.value, port.name.lower())), None)
    return role if port.is_whole or role is Role.MASK else None


def _tokens(inputs: Sequence[Port], roles: Mapping[str, Role]) -> Port:
    """By its name, or else the first input that could be."""
    able = [port for port in inputs if "int" in port.type and len(port.shape) in (1, 2)]
    named = [port for port in able if roles.get(port.name) is Role.TOKENS]
    if len(named) > 1:
        raise TileweldError(f"{names_text([x.name for x in named])} all look like tokens; a decoder takes one sequence")
    if not (found := named or [port for port in able if port.name not in roles]):
        raise TileweldError(
            "found no input for tokens, which is integers of the shape [batch, length], among "
            f"{names_text([port.name for port in inputs]) or 'none'}. Export the decoder with its embeddings"
        )
    return found[0]


def _logits(outputs: Sequence[Port]) -> str:
    able = [x.name for x in outputs if not x.is_whole and len(x.shape) < 4]
    others = [name for name in able if not re.search("hidden|pool|embed|present", name)]
    if not (found := [name for name in able if "logit" in name.lower()] or others):
        raise TileweldError(
            f"found no output for logits among {names_text([port.name for port in outputs]) or 'none'}. "
            "Export the decoder with its head, and name that output 'logits'"
        )
    return found[0]


def _by_name(olds: Sequence[Port], news: Sequence[Port]) -> dict[str, str]:
    """Such as past_key_values.0.key and present.0.key, or k_in and k_out."""

    def stem(port: Port) -> tuple[str, ...]:
        words = re.findall(r"[a-z]+|\d+", re.sub("key_values", "", port.name.lower()))
        return tuple(sorted((word for word in words if word not in _TENSES), key=str.isdigit))

    def tells(old: Port, new: Port) -> bool:
        """input_3 and output_3 are only numbered."""
        return not re.fullmatch(r"(in|input)\W?_?\d*", old.name) and old.fits(new)

    groups: dict[tuple[str, ...], tuple[list[Port], list[Port]]] = defaultdict(lambda: ([], []))
    for side, ports in enumerate((olds, news)):
        for port in ports:
            groups[stem(port)][side].append(port)
    return {a[0].name: b[0].name for a, b in groups.values() if len(a) == len(b) == 1 and tells(a[0], b[0])}


def _by_flow(olds: Sequence[Port], news: Sequence[Port], body: Body) -> dict[str, str]:
    """Each output replaces the nearest input that it is computed from. Ties go by the order of an op's operands."""
    makers = {name: call for call in body.calls if call.op not in ("Shape", "Size") for name in call.outputs if name}
    free, found = {port.name: port for port in olds}, []
    for new in news:
        level, seen, depth, near = [new.name], set(), 0, []
        while level and not (near := [name for name in level if name in free and free[name].fits(new)]):
            seen.update(level)
            operands = (x for name in level if name in makers for x in makers[name].inputs if x not in seen)
            level, depth = list(dict.fromkeys(operands)), depth + 1
        place = makers[new.name].outputs.index(new.name) if new.name in makers else 0
        found.append((depth, place, new.name, near))
    pairs: dict[str, str] = {}
    for _, _, name, near in sorted(found):
        if old := next((old for old in near if old not in pairs), None):
            pairs[old] = name
    return pairs


def first_shape(old: TensorInfo, new: TensorInfo) -> tuple[int, ...]:
    """Of a part of the state, from the compiled model's sizes. It is 0 along the axis that grows, if one does."""
    shape = [
        a if isinstance(a, int) else b if isinstance(b, int) else 0 if a != b else 1 if axis == 0 else -1
        for axis, (a, b) in enumerate(zip(old.shape, new.shape, strict=True))
    ]
    if -1 in shape or shape.count(0) > 1:
        raise TileweldError(
            f"cannot tell the first size of {old.name!r}, which is {shape_text(old.shape)}; "
            "fix all but its length, as in shapes={'heads': 12}"
        )
    return tuple(shape)
