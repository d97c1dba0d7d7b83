"""Sizes, the graph, the tile IR and the facts about a machine. Internal."""
