"""From a float graph and samples to a plan: each encoding, and each rounded weight."""
