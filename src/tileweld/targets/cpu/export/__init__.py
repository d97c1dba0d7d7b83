"""A model for the CPU as a folder of C, which needs no Python. docs/c-export.md describes the folder."""
