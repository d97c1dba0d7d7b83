"""Tile IR as C with explicit vectors. Internal."""
