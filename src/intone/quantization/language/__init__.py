"""Quantizing a language model. `pipeline.py` has the stages."""
