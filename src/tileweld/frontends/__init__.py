"""Translators from model formats to the graph. Internal."""
