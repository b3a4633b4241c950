"""The criterion on which a generation strategy leaves the design's node."""

from collections.abc import Mapping

from ax.core.experiment import Experiment
from ax.generation_strategy.generation_node import GenerationNode
from ax.generation_strategy.transition_criterion import TransitionCriterion
from ax.storage.json_store.registry import CORE_DECODER_REGISTRY, CORE_ENCODER_REGISTRY

from fisher_design.codec import JsonObject
from fisher_design.model.progress import Accuracy, parse_requested_rmse
from fisher_design_ax.private.client import get_node


class RmseReached(TransitionCriterion):
    """Transitions to the node `transition_to` once the design's model `reaches` `until_rmse`."""

    def __init__(self, until_rmse: Accuracy, transition_to: str) -> None:
        super().__init__(transition_to=transition_to)
        if isinstance(until_rmse, list):  # the saved form: Ax reserves some dict keys
            until_rmse = dict(until_rmse)
        names = list(until_rmse) if isinstance(until_rmse, Mapping) else []
        levels = parse_requested_rmse(until_rmse, names or ["any output"])
        self.until_rmse: Accuracy = dict(zip(names, levels, strict=True)) if names else levels[0]

    def is_met(self, experiment: Experiment, curr_node: GenerationNode) -> bool:
        return not get_node(curr_node.generation_strategy).list_blockers(self.until_rmse)

    def to_json(self) -> JsonObject:
        rmse = self.until_rmse
        return {
            "__type": type(self).__name__,
            "until_rmse": list(rmse.items()) if isinstance(rmse, Mapping) else rmse,
            "transition_to": self.transition_to,
        }


CORE_ENCODER_REGISTRY[RmseReached] = RmseReached.to_json
CORE_DECODER_REGISTRY[RmseReached.__name__] = RmseReached
