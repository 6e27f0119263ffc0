"""Deciding each encoding and rounding each weight."""

from intone.plan.decide import Planner, make_plan
from intone.plan.plan import Plan, Rounding, Weights

__all__ = ["Plan", "Planner", "Rounding", "Weights", "make_plan"]
