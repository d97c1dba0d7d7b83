"""Printers from tile IR to code for one kind of machine. Internal."""
