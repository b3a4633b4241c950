import copy

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from fisher_design import Regressor


def test_scikit_learn_estimator_checks_pass():
    # The checks fit about 70 times. The benchmark `queries` runs them on the committee.
    results = check_estimator(Regressor("min_entropy"), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_committee_is_calibrated_and_supports_deepcopy():
    rng = np.random.default_rng(0)
    X = rng.random((240, 2)) * [1000, 1]
    truth = np.sin(X[:, 0] / 300) + X[:, 1] ** 2
    model = Regressor().fit(X[:40], truth[:40] + rng.normal(0, 0.02, 40))
    mean, std = model.predict(X[40:], return_std=True)
    assert mean.shape == std.shape == (200,)
    assert np.std(mean - truth[40:]) < 0.03 and 0.3 < np.std((mean - truth[40:]) / std) < 2
    assert model.noise_std_ == pytest.approx([0.02], rel=0.5)
    assert copy.deepcopy(model).predict(X[40:]) == pytest.approx(mean, abs=1e-10)
