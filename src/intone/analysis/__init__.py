"""What a model shows without its original: its layers, its cost, and every value of a run."""
