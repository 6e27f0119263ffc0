"""A model compiled ahead of time, for several systems and processors."""
