"""Ascend's tensor formats, and the ops that convert among them."""
