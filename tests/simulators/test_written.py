"""Runs are made at the points that a program really gets."""

import warnings

import numpy as np
import pytest
from simulators.outside import LINE, NORMAL

import covey


def fitted(placeholder):
    """The posterior's sd is 0.0577."""
    main = {"data": {"y": [1.2, 1.3, 1.25]}, "observe": {"y": {"sd": 0.1}}, "result": "out.csv"}
    main["command"] = ["sh", "-c", LINE.replace("{{ a }}", placeholder)]
    with warnings.catch_warnings(action="ignore"):
        return covey.run(covey.Job(parameters={"a": NORMAL}, experiments={"e": main}, methods=["vbayes"]))


def test_stored_runs_have_the_point_that_was_written():
    result = fitted("{{ a:8.3f }}")
    assert result.status == "finished"
    assert np.sqrt(result.gaussians["vbayes"].covariance[0, 0]) == pytest.approx(301**-0.5, rel=0.01)
    for block in result.contents.runs:
        np.testing.assert_array_equal(block.points[:, 0], block.outputs["out.csv:y"][:, 0])


@pytest.mark.parametrize("placeholder", ["{{ a:.1f }}", "{{ a / 1e9:8.3f }}"])
def test_a_format_that_is_too_coarse_for_the_posterior_is_a_doubt(placeholder):
    result = fitted(placeholder)
    assert result.status == "untrusted" and "too coarse" in result.doubts[0]
