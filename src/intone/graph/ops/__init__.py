"""The float operators."""
