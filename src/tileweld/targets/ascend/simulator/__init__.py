"""Runs device code with NumPy, core by core and tile by tile, and refuses what a device would get wrong."""
