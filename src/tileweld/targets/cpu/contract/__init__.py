"""The innermost level of a matmul: what one thread does to one tile. `include/contract.h` is its C side."""
