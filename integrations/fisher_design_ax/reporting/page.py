"""The report as one HTML file."""

import json
from collections.abc import Iterator
from datetime import date
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2
import pandas as pd
from ax.analysis.plotly.plotly_analysis import PlotlyAnalysisCard
from ax.api.client import Client
from plotly.offline import get_plotlyjs

from fisher_design.atomic import check_directory, write_atomically
from fisher_design.model.progress import Accuracy, parse_requested_rmse
from fisher_design.outputs.declarations import BinaryOutput, expand_columns
from fisher_design_ax.plots.effects import EffectsPlot, ImportancePlot
from fisher_design_ax.plots.held_out import HeldOutPlot
from fisher_design_ax.plots.maps import DesignPlot, SpecPlot, SuccessPlot
from fisher_design_ax.plots.progress import ErrorCurvePlot
from fisher_design_ax.plots.study import FittedStudy
from fisher_design_ax.plots.validation import INTERVAL_LEVEL
from fisher_design_ax.private.client import get_experiment, get_node
from fisher_design_ax.reporting.scores import MIN_SCORED_TRIALS, Score
from fisher_design_ax.reporting.summary_text import (
    describe_reliability,
    describe_spec_share,
    format_error,
    format_number,
    list_findings,
)
from fisher_design_ax.storage.files import FilePath

SIGNATURE = b"<!DOCTYPE html>\n<!-- A fisher-design report. The next one may replace it. -->\n"
MAX_LISTED_OUTLIERS = 50


class Section(NamedTuple):
    title: str
    text: str
    cards: list[PlotlyAnalysisCard]
    statistics: dict[str, str]
    outliers: pd.DataFrame | None = None


def report(client: Client, path: FilePath, *, until_rmse: Accuracy | None = None) -> list[str]:
    """Write one HTML page that opens offline, and return the sentences of its summary.

    Args:
        until_rmse: An accuracy to report on: whether it is reached, or how many trials it needs.

    Raises:
        FileExistsError: If `path` holds anything but an earlier report.
    """
    node, path = get_node(client), Path(path).expanduser().resolve()
    _check_replaceable(path)
    if until_rmse is not None:
        parse_requested_rmse(until_rmse, node.settings.output_names)
    study, experiment = FittedStudy(node.get_model(), node.get_snapshot()), get_experiment(client)
    scores = [Score(o, study.build_validation_table(o)) for o in study.outputs.values()]
    summary = list_findings(study, scores, until_rmse)
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["parse_figure"] = lambda card: json.loads(card.blob)
    environment.filters["format_number"] = format_number
    page = environment.from_string(template).render(
        title=experiment.name if experiment.has_name else "Study report",
        today=date.today(),
        findings=summary,
        validation_note=study.validation.description,
        sections=[
            *_build_overview_sections(study, scores),
            *(_build_output_section(study, score, until_rmse) for score in scores),
        ],
        max_outliers=MAX_LISTED_OUTLIERS,
        plotly=get_plotlyjs(),
    )
    write_atomically(path, SIGNATURE + page.encode(), _check_replaceable)
    return [f"{topic}: {text}" for topic, text in summary]


def _check_replaceable(path: Path) -> None:
    check_directory(path)
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(SIGNATURE)) in (b"", SIGNATURE):
                return
    if path.exists():
        raise FileExistsError(f"{path} is not an earlier report. Choose another path, or move it.")


def _build_overview_sections(study: FittedStudy, scores: list[Score]) -> Iterator[Section]:
    """Yield the sections that are not about one output."""
    if (spec := study.model.spec) and spec.keys() <= set(study.model.fitted_columns):
        card = SpecPlot().build_card(study)
        yield Section("Spec", describe_spec_share(study, scores), [card], {})
    analyses = [DesignPlot(), SuccessPlot()] if study.fit.failures else [DesignPlot()]
    yield Section("Trials", "", [analysis.build_card(study) for analysis in analyses], {})


def _build_output_section(study: FittedStudy, score: Score, until_rmse: Accuracy | None) -> Section:
    output, name, model = score.output, score.output.name, study.model
    analyses = [ImportancePlot(name), ErrorCurvePlot(until_rmse, name), EffectsPlot(name)]
    statistics = {}
    if len(score.table):
        analyses.insert(0, HeldOutPlot(name))
    if not isinstance(output, BinaryOutput):
        if score.trial_count >= MIN_SCORED_TRIALS:
            statistics["Typical residual on unseen trials"] = format_error(output, score.rmse)
            label = f"Readings within their {INTERVAL_LEVEL:.0%} intervals"
            statistics[label] = f"{score.coverage:.0%}"
        noise_std, rmse = model.noise_std()[name], model.expected_rmse()[name]
        statistics["Estimated standard deviation of the noise"] = format_error(output, noise_std)
        statistics["Estimated error, noise excluded"] = format_error(output, rmse)
    outliers = model.wild_readings()
    cards = [analysis.build_card(study) for analysis in analyses]
    output_outliers = outliers[outliers.output.isin([name, *expand_columns([output])])]
    return Section(name, describe_reliability(study, score), cards, statistics, output_outliers)
