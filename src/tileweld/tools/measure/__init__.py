"""Races a compiled model against other engines, and writes traces."""
