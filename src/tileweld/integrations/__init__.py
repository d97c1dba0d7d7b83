"""Compiles functions that are traced from Python: `torch.compile` and `jit`."""
