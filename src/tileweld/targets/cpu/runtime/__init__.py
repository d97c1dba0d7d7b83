"""Builds, caches, loads and runs programs. Internal."""
