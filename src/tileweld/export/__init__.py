"""Writes a compiled model as files that other tools read."""
