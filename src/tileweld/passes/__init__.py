"""Rewrites of the graph, and its division into fused groups. Internal."""
