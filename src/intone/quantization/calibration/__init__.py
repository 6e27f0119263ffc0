"""Running the float graph on samples, and keeping statistics."""
