"""Compares each tensor that a run was seen to compute with a reference's.

The reference runs the model in pieces, from one such tensor to the next, and each piece twice. On tileweld's own values
it shows the kernel's own error, and only that can be a fault. On the reference's values it shows the error in all,
with what the kernel has inherited and amplified.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from ...dispatch import Dispatcher
from ...errors import suppress
from ...ir.dtypes import DType
from ...ir.graph import Call, Foreign, Node, Routine
from ...ir.nests import Invocation
from ...ir.plan import Plan, Step
from .capture import Capture
from .differences import Difference, Tolerance, compare, flattened, is_float, rounding_of
from .intermediates import Intermediate, intermediates
from .pieces import OnnxFile, Piece
from .references import EVALUATOR, Reference, Refusal, Session, Values
from .rounding import slacks

_BF16, _F32 = DType.BF16.numpy, DType.F32.numpy
_WINOGRAD_GROWTH = 2  # times a rounding of the largest element
# By precision, the coarsest first.
_ROUNDS_TO = {"bf16": (DType.BF16,), "int8": (DType.I8, DType.BF16), "int4": (DType.I8, DType.BF16)}
_QUANTISED_SHAKE = 2.0**-4  # the share of an operand that stands for its rounding to bytes
_MOST_QUANTISED_ERROR = 0.25  # relative, of a whole tensor


@dataclass(frozen=True, eq=False)
class Finding:
    """About one tensor, by the reference that tileweld agrees with, or else by the first that could tell."""

    intermediate: Intermediate
    piece: Piece
    reference: Reference
    tolerance: Tolerance
    expected: Any  # from tileweld's own operands
    own: Difference
    total: Difference
    excused: int = 0  # elements that are beyond the tolerance, but within the reach of rounding
    overruled: bool = False  # an earlier reference differs

    @property
    def diverges(self) -> bool:
        return self.own.wrong > 0


@dataclass(frozen=True)
class Skipped:
    intermediate: Intermediate
    refusal: str = ""  # none, if the values are random


class Comparison:
    def __init__(
        self,
        model: Dispatcher,
        file: OnnxFile,
        feeds: Values,
        references: Sequence[Reference],
        tolerance: Tolerance,
        on_stage: Callable[[str], None] = lambda stage: None,
    ) -> None:
        self.model, self.file, self.feeds = model, file, feeds
        self.references, self.tolerance = references, tolerance
        on_stage("capturing a run")
        self.capture = Capture(model, feeds)
        self.nodes = dict(self.capture.imported.named)
        self.intermediates = intermediates(self.file, self.capture)
        self.capture.memory.clear()
        self.got = dict(feeds)  # tileweld's values
        self.expected = dict(feeds)  # the reference's, but for those that it cannot tell
        self.pieces: dict[Intermediate, Piece] = {}
        self.findings: list[Finding] = []
        self.skipped: list[Skipped] = []
        self._loosest: dict[str, Tolerance] = {}  # on the way to each tensor
        for number, intermediate in enumerate(self.intermediates):
            on_stage(f"tensor {number + 1} of {len(self.intermediates)}")
            self._compare(intermediate)
            self.got.setdefault(intermediate.name, intermediate.value)
            self.expected.setdefault(intermediate.name, intermediate.value)

    @property
    def first_fault(self) -> Finding | None:
        return next((finding for finding in self.findings if finding.diverges), None)

    @property
    def outputs(self) -> dict[str, Difference | None]:
        """The error in all of each output, if it is known."""
        last = {finding.intermediate.name: finding.total for finding in self.findings}
        return {name: last.get(name) for name in self.capture.outputs}

    def rounded_to(self, intermediate: Intermediate) -> DType | None:
        """If a lower precision has a part in it."""
        steps = (step for number in intermediate.steps for step in self._steps_in(number))
        used = {buffer.dtype for step in steps for buffer in (*step.reads, *step.writes)}
        return next((dtype for dtype in _ROUNDS_TO.get(self.model.options.precision, ()) if dtype in used), None)

    def _steps_in(self, number: int) -> list[Step]:
        """A step, and all that may run inside it."""
        step, plan = self.capture.plan.steps[number], self.capture.plan
        graphs = step.node.children if isinstance(step, Invocation) and isinstance(step.node, Call) else ()
        plans: list[Plan] = [each for graph in graphs for each in plan.children[graph].family()]
        return [step, *(inner for each in plans for inner in each.steps)]

    def _calls(self, intermediate: Intermediate) -> list[Node]:
        steps = (step for number in intermediate.steps for step in self._steps_in(number))
        return [step.node for step in steps if isinstance(step, Invocation)]

    def _is_random(self, intermediate: Intermediate) -> bool:
        return any(isinstance(node, Routine) and not node.pure for node in self._calls(intermediate))

    def _falls_back(self, intermediate: Intermediate) -> bool:
        return any(isinstance(node, Foreign) for node in self._calls(intermediate))

    def _compare(self, intermediate: Intermediate) -> None:
        piece = self.pieces[intermediate] = self.file.cut([intermediate.name], self.got)
        if self._is_random(intermediate):
            self.skipped.append(Skipped(intermediate))
            return
        opinions: list[tuple[Finding, Session]] = []
        refusals = []
        for reference in self.references:
            if opinions and reference.name == EVALUATOR and self._falls_back(intermediate):
                break  # it would only agree with itself
            try:
                opinions.append(self._opinion(intermediate, piece, reference))
            except Refusal as refusal:
                refusals.append(str(refusal))
            if opinions and not opinions[-1][0].diverges:
                break
        if not opinions:
            self.skipped.append(Skipped(intermediate, refusals[0]))
            return
        finding, session = opinions[0] if opinions[-1][0].diverges else opinions[-1]
        expected = finding.expected
        if any(self.expected[name] is not self.got[name] for name in piece.inputs):
            with suppress(Refusal):
                (expected,) = session(self.expected)
        self.expected.setdefault(intermediate.name, expected)
        inherited = (self._loosest[name] for name in piece.inputs if name in self._loosest)
        loosest = self._loosest[intermediate.name] = max(finding.tolerance, *inherited, Tolerance(0, 0), key=astuple)
        total = compare(intermediate.value, expected, loosest)
        self.findings.append(replace(finding, total=total, overruled=finding is not opinions[0][0]))

    def _opinion(self, intermediate: Intermediate, piece: Piece, reference: Reference) -> tuple[Finding, Session]:
        feeds = {name: self.got[name] for name in piece.inputs}
        session = reference.session(self.file, piece, feeds)
        (expected,) = session(feeds)
        rounded = self.rounded_to(intermediate)
        dtypes = [self.nodes[name].dtype.numpy for name in (*piece.inputs, *piece.tensors) if name in self.nodes]
        tolerance = self.tolerance.among([*dtypes, flattened(expected)[1].dtype, *[_BF16] * bool(rounded)])
        own = strict = compare(intermediate.value, expected, tolerance)
        if own.wrong and not own.mismatch and not (self.tolerance.is_given and is_float(flattened(expected)[1])):
            if rounded is DType.I8:
                least, spread = _QUANTISED_SHAKE, _quantised_slack(intermediate.value, own)
            else:
                least = rounding_of(_BF16) if rounded else 0
                spread = _winograd_slack(piece, intermediate.value, expected, least)
            own = compare(intermediate.value, expected, tolerance, spread)
            with suppress(Refusal):
                for slack in slacks(self.file, piece, feeds, reference, least) if own.wrong else ():
                    if not (own := compare(intermediate.value, expected, tolerance, slack + spread)).wrong:
                        break
        excused = 0 if own.wrong else strict.wrong
        finding = Finding(
            intermediate, piece, reference, tolerance, expected, strict if own.wrong else own, own, excused
        )
        return finding, session


def _quantised_slack(got: Any, own: Difference) -> float:
    """An element's error goes with the largest of its row and column, so only the whole tensor's can be judged."""
    return own.largest if is_float(got) and own.relative <= _MOST_QUANTISED_ERROR else 0


def _winograd_slack(piece: Piece, got: Any, expected: Any, least: float) -> float:
    """Its transforms spread the rounding of a large element over a whole tile."""
    if not (is_float(got) and any(op.call.op in ("Conv", "ConvTranspose") for op in piece.ops)):
        return 0
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return _WINOGRAD_GROWTH * max(rounding_of(_F32), least) * largest
