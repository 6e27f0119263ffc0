"""A diagnosis as one HTML file, with no scripts and nothing to fetch."""

from concurrent import futures
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from intone.analysis.inspection import inspect_model
from intone.analysis.tracing import bits_for
from intone.core.files import check_writable, replacing
from intone.evaluation.advice import Advice, advise
from intone.evaluation.diagnosis import Layer, diagnose
from intone.evaluation.metrics import Fidelity, decibels
from intone.evaluation.report import charts, gallery
from intone.evaluation.tasks.judge import Judge
from intone.evaluation.tasks.kinds import Judging
from intone.evaluation.units import metric, shortened, size
from intone.model import Model


@dataclass(frozen=True)
class Report:
    """The page's main findings."""

    fidelity: Fidelity
    layers: list[Layer]  # the noisiest first
    advice: list[Advice]


def write_report(
    model: Model,
    against: Path,
    source: Any,
    path: Path,
    probes: int | None = None,
    executor: futures.Executor | None = None,
    judging: Judging | None = None,
) -> Report:
    model.refuse_language("report")
    judging = judging or Judging()
    check_writable(path, keep=[against, source, judging.labels])
    judge = Judge(model, source, judging)
    found = diagnose(model, against, source, probes, executor, judge)
    advice = advise(found)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["bits"] = lambda ends: bits_for(*ends)
    environment.filters |= {"size": size, "shortened": shortened, "grouped": "{:,}".format}
    page = environment.get_template("page.html.j2").render(
        title=against.name,
        model=model,
        found=found,
        advice=advice,
        facts=inspect_model(model),
        simulated_sqnr=decibels(1, sum(effect.noise for effect in found.effects)),
        plot=charts.along_the_network(found),
        charts=charts,
        examples=judge.examples(),
        gallery=gallery,
        metric=metric,
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))
    return Report(found.fidelity, found.layers, advice)
