"""A tensor graph compiler."""
