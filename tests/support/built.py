"""Runs graphs that are built directly in the IR."""

from tileweld import Model
from tileweld.dispatch import Dispatcher
from tileweld.integrations.traced import OneGraph
from tileweld.options import Options


def model_of(graph, **options):
    return Model(Dispatcher(OneGraph(graph), Options.checked(**options)))
