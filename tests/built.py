"""Runs graphs that are built directly in the IR."""

import uuid

from tileweld import Model
from tileweld.compiler import compile_graph
from tileweld.runtime.options import Options


class Built:
    """An origin with one graph."""

    def __init__(self, graph):
        self._graph, self._identity = graph, uuid.uuid4().hex

    def recall(self, cache):
        return self._identity

    def graph(self, options, variant, trace):
        return self._graph

    def compile(self, options, variant, isa, trace, foresee):
        return compile_graph(self._graph, isa, fuse=options.fuse, trace=trace)


def model_of(graph, **options):
    return Model(Built(graph), Options.checked(**options))
