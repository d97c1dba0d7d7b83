"""Chooses tiles and cores for vector kernels, from the shared tiling model and the costs of their device code."""
