"""Writes a model as a folder of C, which needs no Python. docs/c-export.md describes the folder."""
