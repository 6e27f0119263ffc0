"""Deciding each encoding and rounding each weight."""

from intone.plan.decide import Planner
from intone.plan.outline import plan_without_samples
from intone.plan.plan import Plan, Rounding, Weights
from intone.plan.widening import make_plan

__all__ = ["Plan", "Planner", "Rounding", "Weights", "make_plan", "plan_without_samples"]
