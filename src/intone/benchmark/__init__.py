"""Timing a model beside other engines."""
