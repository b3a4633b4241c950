"""One fit's model selection: members are trained, scored and weighted."""

from copy import replace

import torch
from torch import Tensor

from fisher_design.observation.held_out import compute_reading_noise
from fisher_design.observation.lack_of_fit import LackOfFit
from fisher_design.students.base import Assessment
from fisher_design.students.committee import weighting
from fisher_design.students.committee.refit_policy import RefitPolicy
from fisher_design.students.committee.state import CommitteeState, MemberState


class ModelSelection:
    """Trains the `members` that the `policy` names, and keeps their `assessments` by index."""

    def __init__(self, policy: RefitPolicy, members: list[MemberState]) -> None:
        self.policy, self.task, self.entries = policy, policy.task, policy.entries
        self.members = list(members)
        self.assessments: dict[int, Assessment] = {}
        Y = self.task.data.Y
        shape = len(weighting.Scores._fields), len(members), Y.shape[1]
        self._scores = Y.new_full(shape, torch.nan)
        self._is_fallback = torch.tensor([e.is_fallback for e in self.entries], device=Y.device)
        self._lack_of_fit = LackOfFit.from_data(self.task.data)

    def run(self) -> CommitteeState:
        """Return the committee's state: weights for the best members, due counts for the others."""
        for index in self.policy.find_due_members(self.members):
            self._train_member(index)
        _, _, log_weights = self._rank_members()
        best_leads = self._compute_leads(log_weights).amax(0).tolist()
        for index in self.policy.find_stale_members(self.members, best_leads):
            self._train_member(index)

        scores, misfit, log_weights = self._rank_members()
        weights = weighting.compute_prediction_weights(log_weights)
        error = scores.error + misfit
        design_weights = weighting.compute_design_weights(weights, error, self._is_fallback)
        interval_factor = self.policy.compute_interval_factor(scores, misfit, log_weights)
        gaps, leads = (log_weights.amax(0) - log_weights).amin(1), self._compute_leads(log_weights)
        for index in self.assessments:
            member, (_, outputs, is_fallback) = self.members[index], self.entries[index]
            if is_fallback or weights[index].any():
                prediction = tuple(weights[index, outputs].tolist())
                design = tuple(design_weights[index, outputs].tolist())
                self.members[index] = MemberState(member.fit, 0, prediction, design)
            else:
                due = self.policy.compute_due_count(float(gaps[index]), interval_factor)
                member_leads = tuple(leads[index, outputs].tolist())
                self.members[index] = replace(member, due=due, leads=member_leads)
        return CommitteeState(self.members, interval_factor)

    def _train_member(self, index: int) -> None:
        student, outputs, _ = self.entries[index]
        task = self.task.select_outputs(outputs)
        state = student.train(task, self.members[index].fit)
        self.members[index] = MemberState(state)
        belief, evidence, means, _ = self.assessments[index] = student.assess_fit(task, state)
        error, noise = belief.integrated_variance(task.target), belief.typical_noise
        # Rescale each squared residual to the variance of a typical reading.
        reading_weights = (error + noise) / (error + compute_reading_noise(task.data, noise))
        loo_error = ((task.data.Y - means).square() * reading_weights).nanmean(0)
        self._scores[:, index, outputs] = torch.stack([evidence, error, noise, loo_error])

    def _rank_members(self) -> tuple[weighting.Scores, Tensor, Tensor]:
        """Return the scores, each member's misfit, and its log weight."""
        scores = weighting.Scores(*self._scores)
        misfit = self._lack_of_fit.estimate_misfit(scores.noise)
        reading_counts = self.task.data.observed.sum(0)
        return scores, misfit, weighting.compute_log_weights(scores, misfit, reading_counts)

    def _compute_leads(self, log_weights: Tensor) -> Tensor:
        """Return the log weights less the fallback's, which trains in every fit as a reference."""
        fallback = log_weights.where(self._is_fallback[:, None], -torch.inf).amax(0)
        return (log_weights - fallback).nan_to_num(-1e6, 1e6, -1e6)
