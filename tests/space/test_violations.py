"""Messages for table rows that violate a constraint."""

import pandas as pd
import pytest

from fisher_design.space.encoding import Encoding
from fisher_design.space.parameters import Constraint, Range
from fisher_design.space.violations import describe_violations


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (Constraint({"b": 2.0, "a": -1.0}, -0.5), "- a + 2 * b <= -0.5"),
        (Constraint({"a": -1.0, "b": -0.5}, 0.0), "a + 0.5 * b >= 0"),
        (Constraint({"b": 1.0}, 1.0, equality=True), "b == 1"),
    ],
)
def test_message_formats_the_violated_constraint(constraint, expected):
    encoding = Encoding([Range(name, -1, 1) for name in "ab"], [constraint])
    violations = describe_violations(pd.DataFrame({"a": [-1.0], "b": [0.0]}), encoding)
    assert violations.tolist() == [f"breaks the constraint {expected}"]
