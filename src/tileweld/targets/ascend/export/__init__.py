"""Writes a chip's kernels, constants and plan as a folder."""
