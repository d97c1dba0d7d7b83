"""Puts what `check` has found into words."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from ..ir.graph import Conv, If, Loop, MatMul
from ..ir.nests import Invocation
from ..targets.feeds import names_text
from ..tools.check.comparing import Difference, flattened, is_float, nans
from ..tools.check.examination import Examination, Finding
from ..tools.check.first_nan import FirstNan
from ..tools.check.precision import Cost
from ..tools.check.references import EVALUATOR
from ..tools.check.sightings import Sighting
from ..tools.measure.kernels import kinds_text
from .shared import counted
from .terminal import duration_text

_MOST_KERNELS = 6  # in one list
_MOST_OPS = 40  # of a kernel that diverges
_MOST_OUTPUTS = 12
_KINDS_WIDTH = 60


class Wording:
    def __init__(self, examination: Examination) -> None:
        self._examination, self._watched = examination, examination.watched

    def summary(self) -> Iterator[str]:
        examination, options = self._examination, self._examination.model.options
        findings, steps = examination.findings, self._watched.plan.steps
        yield f"build: {counted(len(steps), 'kernel')}, {self._watched.machine}, precision {options.precision}"
        yield f"reference: {examination.references[0].name}"
        yield from _outputs(examination.outputs.items(), "output")
        checked = {step for finding in findings for step in finding.sighting.steps}
        alone = {finding.sighting.steps for finding in findings if len(finding.sighting.steps) == 1}
        together = f", {len(checked) - len(alone)} of them in runs with others" if len(checked) > len(alone) else ""
        yield f"checked: {counted(len(checked), 'kernel')}{together}"
        if worst := max(findings, key=lambda finding: finding.own.relative, default=None):
            place = f", in {self._brief(worst.sighting)}" if worst.own.relative else ""
            yield f"largest own error: {worst.own.relative:.2g}{place}"
        yield from self._notes()
        if options.precision != "bf16" and any(isinstance(x, MatMul | Conv) for x in self._watched.imported.nodes):
            yield "to see what bf16 weights would cost, add --precision bf16"

    def _notes(self) -> Iterator[str]:
        findings, skipped = self._examination.findings, self._examination.skipped
        calls = {n: step.node for n, step in enumerate(self._watched.plan.steps) if isinstance(step, Invocation)}
        if control := [number for number, node in calls.items() if isinstance(node, If | Loop)]:
            yield f"note: a branch or a loop counts as one kernel, with all inside it: {self._names(control)}"
        if excused := [finding for finding in findings if finding.excused]:
            count = counted(sum(finding.excused for finding in excused), "element")
            yield f"note: rounding explains {count} beyond the tolerance, in {self._writers(excused)}"
        first = self._examination.references[0]
        for reference in self._examination.references[1:]:
            own = [finding for finding in findings if finding.reference is reference]
            if differing := [finding for finding in own if finding.overruled]:
                yield f"note: {first.name} differs in {self._writers(differing)}, but {reference.name} agrees"
            if others := [finding for finding in own if not finding.overruled]:
                yield f"note: {first.name} cannot run {self._writers(others)}, so {reference.name} did"
        if random := [step for x in skipped if not x.refusal for step in x.sighting.steps]:
            yield f"not checked, since their values are random: {self._names(random)}"
        refused = [x for x in skipped if x.refusal]
        yield from (f"not checked: {self._brief(x.sighting)}. {x.refusal}" for x in refused[:_MOST_KERNELS])
        if refused[_MOST_KERNELS:]:
            yield f"not checked either: {self._names(s for x in refused[_MOST_KERNELS:] for s in x.sighting.steps)}"

    def table(self) -> Iterator[str]:
        yield f"{'own':>9} {'in all':>9}  kernel and tensor"
        for finding in self._examination.findings:
            errors, mark = f"{finding.own.relative:9.2g} {finding.total.relative:9.2g}", " DIVERGES" * finding.diverges
            yield f"{errors}  {self._brief(finding.sighting)} -> {finding.sighting.name!r}{mark}"

    def fault(self, fault: Finding) -> Iterator[str]:
        sighting, own = fault.sighting, fault.own
        yield f"diverges: {self._names(sighting.steps, None)}"
        if len(sighting.steps) > 1:
            yield "  the fault is in one of these; what they pass on is no tensor of the model, or cannot be seen"
        ops = self._ops(*(x for x in self._examination.sightings if x.steps == sighting.steps))
        more = f" and {len(ops) - _MOST_OPS} more" if ops[_MOST_OPS:] else ""
        yield f"  source ops: {', '.join(ops[:_MOST_OPS]) or 'none; it copies a tensor'}{more}"
        yield f"  tensor: {sighting.name!r}, {flattened(sighting.value)[0]}"
        if own.mismatch:
            yield f"  error: {own.mismatch}"
        else:
            limits = f"rtol {fault.tolerance.rtol:g}, atol {fault.tolerance.atol:g}"
            allowed = limits if is_float(flattened(sighting.value)[1]) else "they have to be equal"
            yield f"  own error: {_error(own)}; {own.wrong:,} of {own.size:,} elements wrong ({allowed})"
            box = f"; all lie in [{', '.join(f'{a}:{b + 1}' for a, b in own.box)}]" if own.wrong > 1 else ""
            yield f"  worst at {list(own.place)}: expected {own.expected!s}, got {own.got!s}{box}"
        if fault.reference.name == EVALUATOR:
            yield f"  only {EVALUATOR} says so, and it has faults of its own"
        later = [x for x in self._examination.findings if x.diverges and x.sighting.steps != sighting.steps]
        if later:
            yield f"  later kernels with errors of their own: {self._writers(later)}"

    def growth(self) -> Iterator[str]:
        """Of an error that is no kernel's own."""
        findings = self._examination.findings
        first = next(finding for finding in findings if finding.total.wrong)
        totals = {finding.sighting.name: finding.total.relative for finding in findings}
        inherited = max((totals.get(name, 0) for name in first.piece.inputs), default=0)
        yield "the outputs differ by more than a kernel may, since the model amplifies rounding errors"
        yield (
            f"  the error in all first passes the tolerance in {self._brief(first.sighting)}: it inherits "
            f"{inherited:.2g}, has {first.own.relative:.2g} of its own, and leaves {first.total.relative:.2g}"
        )

    def nan(self, found: FirstNan | None) -> Iterator[str]:
        if inputs := [name for name, value in self._examination.feeds.items() if nans(value).any()]:
            yield f"NaN in the inputs: {names_text(inputs)}"
        if found is None:
            return
        yield f"first NaN: {self._brief(found.sighting)}"
        yield f"  tensor: {found.sighting.name!r} has {found.count:,}, the first at {list(found.place)}"
        if (cause := found.cause) and cause.op:
            yield f"  made by {cause.op.call}{', from an infinity' * cause.from_infinity}"
        elif cause:
            yield f"  it comes from the {'input' if cause.tensor in inputs else 'constant'} {cause.tensor!r}"
        if found.is_shared:
            yield "  the reference has it too, so it comes from the model or its inputs"
        elif found.is_shared is not None:
            yield "  the reference has none there"
        reached = [name for name, value in self._watched.outputs.items() if nans(value).any()]
        yield f"  outputs with NaN: {names_text(reached) or 'none'}"

    def cost(self, cost: Cost) -> Iterator[str]:
        yield "cost of bf16, against the exact build:"
        yield from _outputs(cost.outputs.items(), "  output")
        if not cost.rounded:
            yield "  it rounds nothing in this model"
        if cost.contributions:
            traced = f"of {len(cost.contributions)} traced, among" if len(cost.contributions) < cost.rounded else "of"
            yield f"  the kernels that cost most, {traced} {cost.rounded} that round:"
            yield f"  {'own':>9} {'at output':>9}"
        for each in cost.contributions[:_MOST_KERNELS]:
            sighting = each.finding.sighting
            yield f"  {each.finding.own.relative:9.2g} {each.effect:9.2g}  {self._brief(sighting)} -> {sighting.name!r}"
        if cost.seconds:
            exact, rounded = cost.seconds
            change = f"{abs(rounded / exact - 1):.0%} {'more' if rounded > exact else 'less'}"
            yield f"  time: {duration_text(rounded)} in place of {duration_text(exact)}, {change}"
        else:
            yield "  time: not known, since the simulator has no cycles for matmuls and convolutions"

    def _ops(self, *sightings: Sighting) -> list[str]:
        ops = {op.writes[0]: op for x in sightings for op in self._examination.pieces[x].working_ops}
        return [str(ops[name].call) for name in sorted(ops, key=self._examination.file.position)]

    def _names(self, steps: Iterable[int], most: int | None = _MOST_KERNELS) -> str:
        names = [self._watched.names[step] for step in sorted(set(steps))]
        more = f" and {len(names) - most} more" if most and names[most:] else ""
        return ", ".join(names[:most]) + more or "no kernel"

    def _writers(self, findings: Sequence[Finding]) -> str:
        return self._names(step for finding in findings for step in finding.sighting.steps[-1:])

    def _brief(self, sighting: Sighting) -> str:
        kinds = textwrap.shorten(kinds_text(self._ops(sighting)), _KINDS_WIDTH, placeholder=" ...")
        return self._names(sighting.steps) + (f" ({kinds})" if kinds else "")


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
