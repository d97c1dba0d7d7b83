"""Measures a compiled model: its kernels, its threads, and its speed beside other engines."""
