"""The AscIR frontend: `load` reads and checks a graph's text once, and `to_graph` translates it for one build."""

from .importer import load, to_graph

__all__ = ["load", "to_graph"]
