"""A model that rounds its inputs must give the exact model's Gaussian, at about its cost."""

import numpy as np
import pytest

T = np.arange(8.0)
NOISE = np.array([0.03, -0.09, 0.12, -0.05, 0.08, -0.13, 0.05, 0.02])
MODELS = {"line": lambda a, b, t: a + b * t, "decay": lambda a, b, t: 3 * a * np.exp(-b * t / 7)}


@pytest.mark.parametrize("start", [1.5, 1.2345678])
@pytest.mark.parametrize(("offset", "form"), [(0, ".6g"), (1000, ".6g"), (1000, ".8g"), (30, ".3f")])
@pytest.mark.parametrize("shape", MODELS)
def test_rounding_changes_neither_the_answer_nor_much_the_cost(
    job_of, solve, method, shape, offset, form, start
):
    def fit(form):
        prior = {"prior": "normal", "sd": 2.0}
        job = job_of(
            {"a": {**prior, "mean": start + offset}, "b": {**prior, "mean": start}},
            lambda theta, t: MODELS[shape](float(format(theta["a"], form)) - offset, theta["b"], t),
            T,
            MODELS[shape](1, 2, T) + NOISE,
        )
        return solve(job, method)

    (exact, _), (rounded, runs) = fit(""), fit(form)
    sd = np.sqrt(exact.covariance.diagonal())
    assert not rounded.doubts and runs < 150
    np.testing.assert_allclose(np.sqrt(rounded.covariance.diagonal()), sd, rtol=0.03)
    assert (abs(rounded.mode - exact.mode) < 0.2 * sd).all()
