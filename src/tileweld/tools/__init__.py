"""Looks into a compiled model, and changes nothing in how it is compiled."""
