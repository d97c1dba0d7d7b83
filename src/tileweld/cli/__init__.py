"""The `tileweld` command. Internal."""
