"""Runs graphs that are built directly in the IR."""

from tileweld import Model
from tileweld.dispatch import Dispatcher
from tileweld.options import Options
from tileweld.targets.traced import OneGraph


def model_of(graph, **options):
    return Model(Dispatcher(OneGraph(graph), Options.checked(**options)))
