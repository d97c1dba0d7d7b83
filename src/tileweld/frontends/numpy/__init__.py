"""The NumPy frontend: runs a function on stand-ins for its arrays, which record what is done to them."""
