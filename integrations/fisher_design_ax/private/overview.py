"""The default analysis of `client.compute_analyses()` for a design.

Ax's overview covers only the metrics of the optimization config. `hooks` makes this the default.
"""

from ax.adapter.base import Adapter
from ax.analysis.analysis import Analysis
from ax.analysis.insights import _choose_sensitivity_order
from ax.analysis.overview import OverviewAnalysis
from ax.analysis.plotly.cross_validation import CrossValidationPlot
from ax.analysis.plotly.top_surfaces import TopSurfacesAnalysis
from ax.analysis.results import ArmEffectsPair
from ax.core.analysis_card import AnalysisCardBase, AnalysisCardGroup
from ax.core.experiment import Experiment
from ax.generation_strategy.generation_strategy import GenerationStrategy

from fisher_design_ax.private.node import find_design_node
from fisher_design_ax.private.objective import get_placeholder_output

OBJECTIVE_CARD_NAMES = {"BestTrials", "UtilityProgressionAnalysis", "BaselineImprovementAnalysis"}
SURFACE_COUNT = 3
"""The number of slice or contour plots per output."""


class DesignOverview(Analysis):
    """Ax's overview, with every output of the design and no cards on a placeholder objective."""

    def compute(
        self,
        experiment: Experiment | None = None,
        generation_strategy: GenerationStrategy | None = None,
        adapter: Adapter | None = None,
    ) -> AnalysisCardBase:
        arguments = experiment, generation_strategy, adapter
        overview = OverviewAnalysis().compute_or_error_card(*arguments)
        if experiment is None or not isinstance(overview, AnalysisCardGroup):
            return overview
        node = find_design_node(generation_strategy)
        if node and (outputs := node.get_snapshot().measured_outputs):
            config = experiment.optimization_config
            reported = node.get_snapshot().history.reported_metrics
            covered = config.metric_names & reported if config else set()
            omitted = [name for name in outputs if name not in covered]
            order = _choose_sensitivity_order(len(experiment.search_space.parameters))
            analyses = [
                *(ArmEffectsPair([name]) for name in omitted),  # type: ignore[abstract]
                *(TopSurfacesAnalysis(name, top_k=SURFACE_COUNT, order=order) for name in omitted),
                # Ax's plot is not untransformed, so it omits outputs with missing readings.
                CrossValidationPlot([*sorted(covered), *omitted], untransform=True),
            ]
            cards = [analysis.compute_or_error_card(*arguments) for analysis in analyses]
            subtitle = "The outputs that are not shown above, and the cross-validation of all."
            _remove_cards(overview, {"CrossValidationPlot"})
            overview.children.append(self._create_analysis_card_group("The model", subtitle, cards))
        elif node:
            _remove_cards(overview, {"PredictableMetricsAnalysis"})  # it fails without a model
        if get_placeholder_output(experiment) is not None:
            _remove_cards(overview, OBJECTIVE_CARD_NAMES)
        return overview


def _remove_cards(group: AnalysisCardGroup, names: set[str]) -> None:
    """Remove the cards with these `names` at any depth, and any group that becomes empty."""
    for card in group.children:
        if isinstance(card, AnalysisCardGroup):
            _remove_cards(card, names)
    group.children = [card for card in group.children if card.name not in names and card.flatten()]
