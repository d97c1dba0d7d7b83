"""NVIDIA GPUs: prints the tile IR as Triton, and runs it with the memory and the streams of PyTorch."""
