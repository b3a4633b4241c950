"""The committee: many kinds of student, weighted by the data."""

from copy import replace
from dataclasses import dataclass

from fisher_design.beliefs.base import Belief
from fisher_design.beliefs.mixture import MixtureBelief
from fisher_design.beliefs.stacked import Component
from fisher_design.codec import decode
from fisher_design.observation.held_out import HeldOutPredictions
from fisher_design.students.base import AssessableStudent, Member, Student, Task, TrainingResult
from fisher_design.students.committee.entries import Entry, list_entries
from fisher_design.students.committee.members import CASCADES, OTHERS, PERCEPTRONS
from fisher_design.students.committee.refit_policy import RefitPolicy
from fisher_design.students.committee.selection import ModelSelection
from fisher_design.students.committee.state import CommitteeState, MemberState


@dataclass(frozen=True)
class CommitteeStudent(Student[CommitteeState]):
    """Trains the `contenders` and averages the best few for each output.

    The last contender is the fallback. It should be flexible and stable: it always has a design
    weight, and it screens the readings in a draft. With unordered choices, a `FactorKernel` joins.
    """

    contenders: tuple[AssessableStudent, ...] = PERCEPTRONS + CASCADES + OTHERS

    name = "committee"
    version = 2
    is_robust = True

    def __post_init__(self) -> None:
        if not self.contenders:
            raise ValueError("`contenders` is empty; give at least one student.")

    def load_state(self, saved: object, input_count: int, output_count: int) -> CommitteeState:
        state, members = decode(saved, CommitteeState), []
        entries = list_entries(self.contenders, input_count, output_count)
        for (student, outputs, _), member in zip(entries, state.members, strict=False):
            fit = member.fit and student.load_state(member.fit, input_count, len(outputs))
            members.append(replace(member, fit=fit))
        return replace(state, members=members)

    def train(self, task: Task, state: CommitteeState | None) -> CommitteeState:
        return self.fit(task, state).state

    def fit(self, task: Task, state: CommitteeState | None) -> TrainingResult[CommitteeState]:
        task = replace(task, interval_factor=state.interval_factor) if state else task
        policy = RefitPolicy(task, self._list_entries(task))
        members = policy.restore_members(state, lambda pilot_task: self.train(pilot_task, None))
        selection = ModelSelection(policy, members)
        state = selection.run()
        predictions = [
            (_build_component(belief, policy.entries[index], member), means, variances)
            for index, (belief, _, means, variances) in selection.assessments.items()
            if (member := state.members[index]).is_active
        ]
        belief = MixtureBelief([component for component, _, _ in predictions])
        held_out = HeldOutPredictions.from_components(predictions, task.data)
        return TrainingResult(state, belief, held_out)

    def build_belief(self, task: Task, state: CommitteeState) -> Belief:
        components = []
        for entry, member in self._list_active_members(task, state):
            belief = entry.student.build_belief(task.select_outputs(entry.outputs), member.fit)
            components.append(_build_component(belief, entry, member))
        return MixtureBelief(components)

    def list_members(self, task: Task, state: CommitteeState) -> list[Member]:
        """Merge a contender's copies for different outputs into one member."""
        by_name: dict[str, Member] = {}
        for (student, outputs, _), member in self._list_active_members(task, state):
            if any(member.weights):
                empty = Member(student.name, [0.0] * task.data.Y.shape[1])
                name, weights, hidden = by_name.get(student.name, empty)
                for k, weight in zip(outputs, member.weights, strict=True):
                    weights[k] += weight
                hidden = (hidden or 0) + (student.count_hidden_units(member.fit) or 0)
                by_name[name] = Member(name, weights, hidden or None)
        return list(by_name.values())

    def _list_entries(self, task: Task) -> list[Entry]:
        return list_entries(self.contenders, task.data.X.shape[1], task.data.Y.shape[1])

    def _list_active_members(
        self, task: Task, state: CommitteeState
    ) -> list[tuple[Entry, MemberState]]:
        pairs = zip(self._list_entries(task), state.members, strict=False)
        return [(entry, member) for entry, member in pairs if member.is_active]


def _build_component(belief: Belief, entry: Entry, member: MemberState) -> Component:
    weights = belief.typical_noise.new_tensor([member.weights, member.design_weights])
    return Component(belief, entry.outputs, weights[0], weights[1])
