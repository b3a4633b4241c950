"""The stopping rule of `run`, for Ax's orchestrator."""

from ax.api.client import Client
from ax.core.experiment import Experiment
from ax.generation_strategy.generation_strategy import GenerationStrategy
from ax.global_stopping.strategies.base import BaseGlobalStoppingStrategy

from fisher_design.model.progress import Accuracy, parse_requested_rmse
from fisher_design_ax.private import client as internals


class RmseStoppingStrategy(BaseGlobalStoppingStrategy):
    """Stops once the model of a client or strategy `reaches` the RMSE `until_rmse`.

    Give it to `OrchestratorOptions(global_stopping_strategy=...)`.
    """

    def __init__(self, client: Client | GenerationStrategy, until_rmse: Accuracy) -> None:
        super().__init__(min_trials=0, inactive_when_pending_trials=False)
        parse_requested_rmse(until_rmse, internals.get_node(client).settings.output_names)
        self.client, self.until_rmse = client, until_rmse

    def _should_stop_optimization(self, experiment: Experiment) -> tuple[bool, str]:
        node = internals.get_node(self.client)
        node.generation_strategy.experiment = experiment
        if reasons := node.list_blockers(self.until_rmse):
            return False, " ".join(["The model has not reached the requested RMSE.", *reasons])
        model = node.get_model()
        rmse = model.expected_rmse().to_dict()
        return True, f"The estimated RMSE is {rmse} at {model.points} points."
