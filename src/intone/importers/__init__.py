"""One package for each format, which turns its files into the float graph."""
