"""Ops that are compositions of primitives. Every frontend shares them, so each formula is written once."""
