"""Short ways to write AscIR graphs for tests, and to split and merge their axes as Huawei's scheduler does."""

import numpy as np

import tileweld
from tileweld.ascend import HintGraph, ascir_api, deserialize, dtypes
from tileweld.frontends.ascir import texts

CHIP = "Ascend910B1"
_NAMES = {"float64": "double", "bfloat16": "bf16"}


def number_of(dtype):
    name = np.dtype(dtype).name
    return getattr(dtypes, _NAMES.get(name, name))


class Sketch:
    """`g.Abs(x)` adds a node in all of the graph's loops. A size that is a string is a size var."""

    def __init__(self, *sizes, name="sketch"):
        self.graph = HintGraph(name)
        self.sizes = [self.graph.create_size(size) if isinstance(size, str) else size for size in sizes]
        self.axes = [self.graph.create_axis(f"z{n}", size) for n, size in enumerate(self.sizes)]

    def __getattr__(self, op):
        return lambda *inputs, **more: getattr(ascir_api, op)(self.graph, *inputs, **{"axis": self.axes, **more})

    def data(self, dtype=np.float32, **view):
        return ascir_api.Data(self.graph, dtype=number_of(dtype), **view)

    def load(self, dtype=np.float32, **view):
        return self.Load(self.data(dtype), **view)

    def out(self, *values, **view):
        for value in values:
            ascir_api.Output(self.graph, self.Store(value, **view))
        return self.graph


def run(graph, *arrays, target="cpu", **options):
    return feed(tileweld.compile(graph, target=target, **options), *arrays)


def feed(model, *arrays):
    return model.run({info.name: array for info, array in zip(model.inputs, arrays, strict=True)})


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


class Impl:
    """Turns a hint graph into an impl graph. Each method returns the ids of the axes that it makes."""

    def __init__(self, graph, key=-1):
        self.message = texts.read_asc_graph(graph.serialize())
        self.message.asc_graph_attr.type, self.message.asc_graph_attr.tiling_key = 1, key
        self.axes = self.message.asc_graph_attr.axis

    def _add(self, name, kind, size, parents, **more):
        fields = {"align": "1", "allow_unaligned_tail": True, "from": parents, **more}
        self.axes.add(id=len(self.axes), name=name, axis_type=kind, size=size, **fields)
        return len(self.axes) - 1

    def _replace(self, old, new, view_of):
        for node in self.message.asc_node:
            loops = list(node.attr.sched.axis)
            if old[0] in loops:
                at = loops.index(old[0])
                node.attr.sched.axis[:] = [*loops[:at], *new, *(a for a in loops[at:] if a not in old)]
            for view in (output.attr for output in node.outputs):
                ids = list(view.axis_ids)
                if view_of and old[0] in ids:
                    span = slice(ids.index(old[0]), ids.index(old[0]) + len(old))
                    repeats, strides = view_of(view.repeats[span], view.strides[span])
                    view.axis_ids[span], view.repeats[span], view.strides[span] = new, repeats, strides

    def split(self, axis, block=False, size=None, **more):
        whole, (big, small) = self.axes[axis], "Bb" if block else "Tt"
        size = str(size or f"{whole.name}{small}_size")
        count = f"Ceiling(({whole.size} / {size}))"
        outer = self._add(whole.name + big, 1 if block else 3, count, [axis], bind_block=block)
        inner = self._add(self.axes[axis].name + small, 2 if block else 4, size, [axis], **more)

        def view_of(repeats, strides):
            return (["1", "1"], ["0", "0"]) if repeats == ["1"] else ([count, size], [f"{strides[0]}*{size}", *strides])

        self._replace([axis], [outer, inner], view_of)
        return outer, inner

    def merge(self, *axes, views=True):
        size = f"({' * '.join(self.axes[axis].size for axis in axes)})"
        merged = self._add("".join(self.axes[axis].name for axis in axes), 5, size, axes)

        def view_of(repeats, strides):
            return (["1"], ["0"]) if set(repeats) == {"1"} else ([size], strides[-1:])

        self._replace(axes, [merged], views and view_of)
        return merged

    @property
    def graph(self):
        return deserialize("asc_graph", texts.write(self.message))
