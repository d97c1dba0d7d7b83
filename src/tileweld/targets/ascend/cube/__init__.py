"""The Cube unit: its rows of the matrix table, and its instructions."""
