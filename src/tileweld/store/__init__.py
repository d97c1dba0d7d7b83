"""Where a model comes from and where its builds are kept: sources, the cache and .twm files."""
