"""Every prior and error model, against a general optimiser and plain differences of the log posterior."""

import numpy as np
import pytest
from scipy import optimize

T = np.linspace(0.1, 2, 30)
Y = 3 * np.exp(-T) + 0.5 + 0.05 * np.random.default_rng(1).standard_t(3, len(T))
BASE = {"a": {"prior": "normal", "mean": 2.8, "sd": 0.2}, "b": {"prior": "normal", "mean": 0.8, "sd": 0.1}}
LEVEL = {"s": {"prior": "lognormal", "mu": -2, "sigma": 0.7}}
OFFSET = {"o": {"prior": "normal", "mean": 0, "sd": 0.2}}
GAIN = {"g": {"prior": "lognormal", "mu": 0, "sigma": 0.1}}
FACTOR = {"f": {"prior": "gamma", "shape": 6, "scale": 0.2}}
DEGREES = {"n": {"prior": "gamma", "shape": 3, "scale": 2}}
COVARIANCE = 0.01 * np.exp(-abs(T - T[:, None]) / 0.2)
TIED = {"correlations": [{"parameters": ["a", "o"], "matrix": [[1, -0.7], [-0.7, 1]]}]}

MODELS = {
    "level": (LEVEL, {"sd": "s"}, {}),
    "two levels": (LEVEL | FACTOR, {"sd": "s", "factor": "f"}, {}),
    "offset and gain": (OFFSET | GAIN, {"sd": 0.1, "offset": "o", "gain": "g"}, {}),
    "covariance": (FACTOR, {"covariance": COVARIANCE, "factor": "f"}, {}),
    "student": ({}, {"sd": 0.05, "df": 3}, {}),
    "inferred student": (LEVEL | DEGREES, {"sd": "s", "df": "n"}, {}),
    "log scale": (LEVEL | OFFSET, {"sd": "s", "scale": "log", "offset": "o"}, {}),
    "correlated priors": (OFFSET, {"sd": 0.1, "offset": "o"}, TIED),
    "level that the model is handed": (LEVEL, {"sd": "s"}, {"experiment": {"uses": ["a", "b", "s"]}}),
    "flat level": ({"s": {"prior": "flat", "start": 40.0, "lower": 0}}, {"sd": "s"}, {}),
    "cauchy tail": ({"a": {"prior": "cauchy", "loc": 1, "scale": 0.3}}, {"sd": 0.1}, {}),
    "beta": ({"b": {"prior": "beta", "a": 4, "b": 3}}, {"sd": 0.3}, {}),
    "loguniform": ({"b": {"prior": "loguniform", "lower": 0.01, "upper": 100}}, {"sd": 0.3}, {}),
    "inverse gamma": ({"b": {"prior": "inverse_gamma", "shape": 3, "scale": 1}}, {"sd": 0.3}, {}),
}


def decay(theta, t):
    return theta["a"] * np.exp(-theta["b"] * t) + 0.5


def line(theta, t):
    return theta["a"] - theta["b"] * t


def laplace(job, model, guess):
    """The mode nearest to a guess, and the inverse Hessian there, by brute force."""
    axes = np.linalg.cholesky(guess.covariance)

    def loss(z):
        point = guess.mode + axes @ z
        outputs = model(dict(zip(job.parameters.labels, point, strict=True)), T)
        return -float(job.problem.log_posterior(point, outputs))

    z, steps = optimize.minimize(loss, np.full(len(axes), 0.2)).x, 0.002 * np.eye(len(axes))
    hessian = [
        [loss(z + u + v) - loss(z + u - v) - loss(z - u + v) + loss(z - u - v) for u in steps] for v in steps
    ]
    return guess.mode + axes @ z, axes @ np.linalg.inv(np.array(hessian) / 0.004**2) @ axes.T


@pytest.mark.parametrize("model", [line, decay])
@pytest.mark.parametrize("name", MODELS)
def test_mode_and_covariance(name, model, fit, method, job_of):
    priors, noise, keys = MODELS[name]
    job = job_of(BASE | priors, model, T, Y, noise, **keys)
    gaussian = fit(job)
    assert not gaussian.doubts
    mode, covariance = laplace(job, model, gaussian)
    sd = np.sqrt(covariance.diagonal())
    assert abs((gaussian.mode - mode) / sd).max() < 0.01
    # VBayes leaves out the curvature of the residuals, so it is exact only where they are linear.
    linear = model is line and not {"gain", "scale"} & noise.keys()
    allowed = 0.01 if linear or method != "vbayes" else 0.3
    assert abs((gaussian.covariance - covariance) / np.outer(sd, sd)).max() < allowed


def test_noise_parameters_cost_no_runs(solve, method, job_of):
    _, runs = solve(job_of(LEVEL | OFFSET, lambda theta, t: 0 * t, T, Y, {"sd": "s", "offset": "o"}), method)
    assert runs <= 1
