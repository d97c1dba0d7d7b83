"""Places a graph's boxes in rows, so that every wire runs down and none passes behind a box.

A wire that skips rows runs in a lane between two columns, which all the wires from its box share. So the work grows
with the number of wires, and not with their length, as it would with a placeholder in each row that a wire skips.
"""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate

WIDTH, HEIGHT = 184, 50  # of a box; static/graph.js draws them so
_ROW_GAP, _COLUMN_GAP = 30, 20
_LANE_GAP, _WIDEST_LANES = 7, 280

Neighbours = Sequence[Sequence[int]]


def arrange(count: int, wires: Sequence[tuple[int, int]]) -> tuple[list[tuple[int, int]], list[int | None]]:
    """The top left corner of each box, and the x of each wire's lane. A wire leads to a box with a higher number."""
    above: list[list[int]] = [[] for _ in range(count)]
    below: list[list[int]] = [[] for _ in range(count)]
    for source, sink in wires:
        below[source].append(sink)
        above[sink].append(source)
    rows = _rows(above, below)
    columns = _columns(rows, above, below)
    lanes, counts = _lanes(rows, columns, below)
    # Gutter g lies to the left of column g.
    widths = [min(counts[gutter] * _LANE_GAP, _WIDEST_LANES) for gutter in range(max(columns, default=0) + 2)]
    starts = list(accumulate((width + _COLUMN_GAP + WIDTH for width in widths), initial=0))

    def lane_x(source: int) -> int:
        gutter, lane = lanes[source]
        return round(starts[gutter] + _COLUMN_GAP / 2 + widths[gutter] * (lane + 0.5) / counts[gutter])

    corners = [(starts[c + 1] - WIDTH, row * (HEIGHT + _ROW_GAP)) for c, row in zip(columns, rows, strict=True)]
    return corners, [lane_x(source) if rows[sink] > rows[source] + 1 else None for source, sink in wires]


def _rows(above: Neighbours, below: Neighbours) -> list[int]:
    """Each box as early as it can be, and then as late, if that makes its wires no longer in all."""
    rows: list[int] = []
    for sources in above:
        rows.append(max((rows[source] + 1 for source in sources), default=0))
    for box in reversed(range(len(rows))):
        if below[box] and len(below[box]) >= len(above[box]):
            rows[box] = min(rows[sink] for sink in below[box]) - 1
    return rows


def _columns(rows: Sequence[int], above: Neighbours, below: Neighbours) -> list[int]:
    """Sweeps down, up and down again, and each time puts a box as near its neighbours as its row allows."""
    members: list[list[int]] = [[] for _ in range(max(rows, default=-1) + 1)]
    columns = []
    for box, row in enumerate(rows):
        columns.append(len(members[row]))
        members[row].append(box)

    def wish(box: int, others: Sequence[int]) -> float:
        near = [columns[other] for other in others if abs(rows[other] - rows[box]) == 1]
        return sum(near) / len(near) if near else columns[box]

    for order, neighbours in (members, above), (members[::-1], below), (members, above):
        for row_members in order:
            wishes = sorted((wish(box, neighbours[box]), columns[box], box) for box in row_members)
            for (*_, box), column in zip(wishes, _apart(place for place, *_ in wishes), strict=True):
                columns[box] = column
    least = min(columns, default=0)
    return [column - least for column in columns]


def _apart(wishes: Iterable[float]) -> list[int]:
    """Rising whole numbers near these rising ones. Those that would collide move as one run."""
    runs: list[tuple[float, int]] = []  # the sum of its members' wishes less their ranks, and their number
    for rank, place in enumerate(wishes):
        total, count = place - rank, 1
        while runs and runs[-1][0] / runs[-1][1] >= total / count:
            other, others = runs.pop()
            total, count = total + other, count + others
        runs.append((total, count))
    # Halves round toward 0, or each fork and join would shift the rest of the graph sideways.
    shifts = (int(math.copysign(math.ceil(abs(total / n) - 0.5), total)) for total, n in runs for _ in range(n))
    return [shift + rank for rank, shift in enumerate(shifts)]


def _lanes(
    rows: Sequence[int], columns: Sequence[int], below: Neighbours
) -> tuple[dict[int, tuple[int, int]], dict[int, int]]:
    """The gutter and the lane of each box that needs one, and the number of lanes in each gutter."""
    lanes: dict[int, tuple[int, int]] = {}
    counts: dict[int, int] = defaultdict(int)
    ends: dict[int, list[tuple[int, int]]] = defaultdict(list)  # of each gutter: the row at which each lane is free
    for box in sorted(range(len(rows)), key=rows.__getitem__):
        last = max(below[box], key=rows.__getitem__, default=box)
        if rows[last] > rows[box] + 1:
            gutter = columns[box] + (columns[last] > columns[box])
            if ends[gutter] and ends[gutter][0][0] <= rows[box]:
                lane = heapq.heappop(ends[gutter])[1]
            else:
                lane, counts[gutter] = counts[gutter], counts[gutter] + 1
            heapq.heappush(ends[gutter], (rows[last], lane))
            lanes[box] = gutter, lane
    return lanes, counts
