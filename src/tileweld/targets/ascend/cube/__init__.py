"""Library ops: their tiles on the cube unit, their values, and their descriptions."""
