import numpy as np
import pytest
import torch

from fisher_design.outputs.per_output import validate_weights


def test_output_weights_accept_a_dict_or_a_sequence():
    assert validate_weights({"z": 0}, ["y", "z"]) == {"y": 1, "z": 0}
    assert validate_weights(torch.tensor([2, 3]), range(2)) == {0: 2, 1: 3}
    for invalid in ([1], [0, 0], [1, -1], [1, np.nan], torch.ones(2, 2), {"w": 1}):
        with pytest.raises(ValueError, match="output_weights"):
            validate_weights(invalid, ["y", "z"])
