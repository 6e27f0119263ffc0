"""Running the float graph on samples, keeping statistics, and choosing ranges from them."""

from intone.calibrate.executor import Executor
from intone.calibrate.sample_set import Part, SampleSet
from intone.calibrate.sites import Site, find_sites
from intone.calibrate.statistics import Observed, Statistics, gather_statistics
from intone.calibrate.visit import Visitor

__all__ = [
    "Executor",
    "Observed",
    "Part",
    "SampleSet",
    "Site",
    "Statistics",
    "Visitor",
    "find_sites",
    "gather_statistics",
]
