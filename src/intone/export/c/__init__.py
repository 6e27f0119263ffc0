"""A C project."""
