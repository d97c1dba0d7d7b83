"""Puts what `check` has found into words."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from ..ir.graph import Conv, If, Loop, MatMul
from ..ir.nests import Invocation
from ..system.text import counted, kinds_text
from ..targets.feeds import names_text
from ..tools.check.comparison import Comparison, Finding
from ..tools.check.differences import Difference, flattened, is_float, nans
from ..tools.check.first_nan import FirstNan
from ..tools.check.intermediates import Intermediate
from ..tools.check.precision import Cost
from ..tools.check.references import EVALUATOR
from .terminal import duration_text

_MOST_KERNELS = 6  # in one list
_MOST_OPS = 40  # of a kernel that diverges
_MOST_OUTPUTS = 12
_KINDS_WIDTH = 60


class Wording:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._capture = comparison, comparison.capture

    def summary(self) -> Iterator[str]:
        comparison, options = self._comparison, self._comparison.model.options
        findings, steps = comparison.findings, self._capture.plan.steps
        yield f"build: {counted(len(steps), 'kernel')}, {self._capture.machine}, precision {options.precision}"
        yield f"reference: {comparison.references[0].name}"
        yield from _outputs(comparison.outputs.items(), "output")
        checked = {step for finding in findings for step in finding.intermediate.steps}
        alone = {finding.intermediate.steps for finding in findings if len(finding.intermediate.steps) == 1}
        together = f", {len(checked) - len(alone)} of them in runs with others" if len(checked) > len(alone) else ""
        yield f"checked: {counted(len(checked), 'kernel')}{together}"
        if worst := max(findings, key=lambda finding: finding.own.relative, default=None):
            place = f", in {self._brief(worst.intermediate)}" if worst.own.relative else ""
            yield f"largest own error: {worst.own.relative:.2g}{place}"
        yield from self._notes()
        if options.precision == "exact" and any(isinstance(x, MatMul | Conv) for x in self._capture.imported.nodes):
            yield "to see what a lower precision would cost, add --precision bf16 or --precision int8"

    def _notes(self) -> Iterator[str]:
        findings, skipped = self._comparison.findings, self._comparison.skipped
        calls = {n: step.node for n, step in enumerate(self._capture.plan.steps) if isinstance(step, Invocation)}
        if control := [number for number, node in calls.items() if isinstance(node, If | Loop)]:
            yield f"note: a branch or a loop counts as one kernel, with all inside it: {self._names(control)}"
        if excused := [finding for finding in findings if finding.excused]:
            count = counted(sum(finding.excused for finding in excused), "element")
            yield f"note: rounding explains {count} beyond the tolerance, in {self._writers(excused)}"
        first = self._comparison.references[0]
        for reference in self._comparison.references[1:]:
            own = [finding for finding in findings if finding.reference is reference]
            if differing := [finding for finding in own if finding.overruled]:
                yield f"note: {first.name} differs in {self._writers(differing)}, but {reference.name} agrees"
            if others := [finding for finding in own if not finding.overruled]:
                yield f"note: {first.name} cannot run {self._writers(others)}, so {reference.name} did"
        if random := [step for x in skipped if not x.refusal for step in x.intermediate.steps]:
            yield f"not checked, since their values are random: {self._names(random)}"
        refused = [x for x in skipped if x.refusal]
        yield from (f"not checked: {self._brief(x.intermediate)}. {x.refusal}" for x in refused[:_MOST_KERNELS])
        if refused[_MOST_KERNELS:]:
            yield f"not checked either: {self._names(s for x in refused[_MOST_KERNELS:] for s in x.intermediate.steps)}"

    def table(self) -> Iterator[str]:
        yield f"{'own':>9} {'in all':>9}  kernel and tensor"
        for finding in self._comparison.findings:
            errors, mark = f"{finding.own.relative:9.2g} {finding.total.relative:9.2g}", " DIVERGES" * finding.diverges
            yield f"{errors}  {self._brief(finding.intermediate)} -> {finding.intermediate.name!r}{mark}"

    def fault(self, fault: Finding) -> Iterator[str]:
        intermediate, own = fault.intermediate, fault.own
        yield f"diverges: {self._names(intermediate.steps, None)}"
        if len(intermediate.steps) > 1:
            yield "  the fault is in one of these; what they pass on is no tensor of the model, or cannot be seen"
        ops = self._ops(*(x for x in self._comparison.intermediates if x.steps == intermediate.steps))
        more = f" and {len(ops) - _MOST_OPS} more" if ops[_MOST_OPS:] else ""
        yield f"  source ops: {', '.join(ops[:_MOST_OPS]) or 'none; it copies a tensor'}{more}"
        yield f"  tensor: {intermediate.name!r}, {flattened(intermediate.value)[0]}"
        if own.mismatch:
            yield f"  error: {own.mismatch}"
        else:
            limits = f"rtol {fault.tolerance.rtol:g}, atol {fault.tolerance.atol:g}"
            allowed = limits if is_float(flattened(intermediate.value)[1]) else "they have to be equal"
            yield f"  own error: {_error(own)}; {own.wrong:,} of {own.size:,} elements wrong ({allowed})"
            box = f"; all lie in [{', '.join(f'{a}:{b + 1}' for a, b in own.box)}]" if own.wrong > 1 else ""
            yield f"  worst at {list(own.place)}: expected {own.expected!s}, got {own.got!s}{box}"
        if fault.reference.name == EVALUATOR:
            yield f"  only {EVALUATOR} says so, and it has faults of its own"
        later = [x for x in self._comparison.findings if x.diverges and x.intermediate.steps != intermediate.steps]
        if later:
            yield f"  later kernels with errors of their own: {self._writers(later)}"

    def growth(self) -> Iterator[str]:
        """Of an error that is no kernel's own."""
        findings = self._comparison.findings
        first = next(finding for finding in findings if finding.total.wrong)
        totals = {finding.intermediate.name: finding.total.relative for finding in findings}
        inherited = max((totals.get(name, 0) for name in first.piece.inputs), default=0)
        yield "the outputs differ by more than a kernel may, since the model amplifies rounding errors"
        yield (
            f"  the error in all first passes the tolerance in {self._brief(first.intermediate)}: it inherits "
            f"{inherited:.2g}, has {first.own.relative:.2g} of its own, and leaves {first.total.relative:.2g}"
        )

    def nan(self, found: FirstNan | None) -> Iterator[str]:
        if inputs := [name for name, value in self._comparison.feeds.items() if nans(value).any()]:
            yield f"NaN in the inputs: {names_text(inputs)}"
        if found is None:
            return
        yield f"first NaN: {self._brief(found.intermediate)}"
        yield f"  tensor: {found.intermediate.name!r} has {found.count:,}, the first at {list(found.place)}"
        if (cause := found.cause) and cause.op:
            yield f"  made by {cause.op.call}{', from an infinity' * cause.from_infinity}"
        elif cause:
            yield f"  it comes from the {'input' if cause.tensor in inputs else 'constant'} {cause.tensor!r}"
        if found.is_shared:
            yield "  the reference has it too, so it comes from the model or its inputs"
        elif found.is_shared is not None:
            yield "  the reference has none there"
        reached = [name for name, value in self._capture.outputs.items() if nans(value).any()]
        yield f"  outputs with NaN: {names_text(reached) or 'none'}"

    def cost(self, cost: Cost) -> Iterator[str]:
        yield f"cost of {self._comparison.model.options.precision}, against the exact build:"
        yield from _outputs(cost.outputs.items(), "  output")
        if not cost.rounded:
            yield "  it rounds nothing in this model"
        if cost.contributions:
            traced = f"of {len(cost.contributions)} traced, among" if len(cost.contributions) < cost.rounded else "of"
            yield f"  the kernels that cost most, {traced} {cost.rounded} that round:"
            yield f"  {'own':>9} {'at output':>9}"
        for each in cost.contributions[:_MOST_KERNELS]:
            tensor = each.finding.intermediate
            yield f"  {each.finding.own.relative:9.2g} {each.effect:9.2g}  {self._brief(tensor)} -> {tensor.name!r}"
        if cost.seconds:
            exact, rounded = cost.seconds
            change = f"{abs(rounded / exact - 1):.0%} {'more' if rounded > exact else 'less'}"
            yield f"  time: {duration_text(rounded)} in place of {duration_text(exact)}, {change}"
        else:
            yield "  time: not known, since the simulator has no cycles for matmuls and convolutions"

    def _ops(self, *intermediates: Intermediate) -> list[str]:
        ops = {op.writes[0]: op for x in intermediates for op in self._comparison.pieces[x].working_ops}
        return [str(ops[name].call) for name in sorted(ops, key=self._comparison.file.position)]

    def _names(self, steps: Iterable[int], most: int | None = _MOST_KERNELS) -> str:
        names = [self._capture.names[step] for step in sorted(set(steps))]
        more = f" and {len(names) - most} more" if most and names[most:] else ""
        return ", ".join(names[:most]) + more or "no kernel"

    def _writers(self, findings: Sequence[Finding]) -> str:
        return self._names(step for finding in findings for step in finding.intermediate.steps[-1:])

    def _brief(self, intermediate: Intermediate) -> str:
        kinds = textwrap.shorten(kinds_text(self._ops(intermediate)), _KINDS_WIDTH, placeholder=" ...")
        return self._names(intermediate.steps) + (f" ({kinds})" if kinds else "")


def _error(difference: Difference) -> str:
    return difference.mismatch or f"relative {difference.relative:.2g}, largest {difference.largest:.2g}"


def _outputs(differences: Iterable[tuple[str, Difference | None]], lead: str) -> Iterator[str]:
    """All of them, or else the worst."""
    pairs = list(differences)
    if pairs[_MOST_OUTPUTS:]:
        pairs.sort(key=lambda pair: (-bool(pair[1].wrong), -pair[1].relative) if pair[1] else (0, 0))
    for name, difference in pairs[:_MOST_OUTPUTS]:
        if difference is None:
            yield f"{lead} {name!r}: not checked"
        elif difference == Difference(difference.size):
            yield f"{lead} {name!r}: identical"
        else:
            counts = difference.wrong and not difference.mismatch
            beyond = f"; {difference.wrong:,} of {difference.size:,} elements beyond the tolerance"
            yield f"{lead} {name!r}: error {_error(difference)}{beyond if counts and lead == 'output' else ''}"
    if pairs[_MOST_OUTPUTS:]:
        yield f"{lead}s: {len(pairs) - _MOST_OUTPUTS} more, with smaller errors"
