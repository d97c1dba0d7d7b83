"""`.twm` files, which docs/saved-models.md specifies. Internal."""
