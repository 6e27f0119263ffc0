"""Judging a detector, a segmenter or a model that gives a picture by the measure of its own field."""
