"""Compares each kernel of a build with a reference, and says where the numbers go wrong."""
