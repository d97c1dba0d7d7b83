"""Makes graphs: the builder, what it learns about sizes, and constant folding."""
