"""Synthetic calibrations of a decay curve, whose truth is drawn from the priors.

The noise is simulated here, with none of Covey's code. `python tests/report/simulated.py` prints the
figures in docs/report.md.
"""

import sys
import warnings
from collections import Counter

import numpy as np

import covey
from covey.runner.predict import predict

PRIORS = {"A": (10.0, 1.5), "k": (0.5, 0.08), "c": (3.0, 0.4)}
SD, ROWS = 0.2, 25
NOISES = {
    "known": {"sd": SD},
    "inferred": {"sd": "level"},
    "column": {"sd": "error", "factor": "level"},
    "relative": {"relative": 0.03},
    "log": {"sd": "level", "scale": "log"},
    "student": {"sd": SD, "df": 4},
    "instrument": {"sd": SD, "offset": "shift", "gain": "gain"},
    "covariance": {},
}
LEVELS = {"inferred": SD, "column": 1.0, "log": 0.03}
FAULTS = {
    "bump": "pattern",
    "outlier": "outlier",
    "understated": "noise too small",
    "overstated": "noise too large",
    "disagreement": "pull",
}


def decay(theta, x):
    return theta["A"] * np.exp(-theta["k"] * x["t"]) + theta["c"]


def _covariance(t):
    return SD**2 * np.exp(-abs(t[:, None] - t) / 0.5)


def observe(noise, truth, t, rng):
    mean, z, error = decay(truth, {"t": t}), rng.standard_normal(len(t)), 0.1 + 0.05 * t
    y = {
        "known": lambda: mean + SD * z,
        "inferred": lambda: mean + truth["level"] * z,
        "column": lambda: mean + truth["level"] * error * z,
        "relative": lambda: mean * (1 + 0.03 * z),
        "log": lambda: mean * np.exp(truth["level"] * z),
        "student": lambda: mean + SD * rng.standard_t(4, len(t)),
        "instrument": lambda: truth["gain"] * mean + truth["shift"] + SD * z,
        "covariance": lambda: mean + np.linalg.cholesky(_covariance(t)) @ z,
    }[noise]()
    return {"t": t, "error": error, "y": y}


def spoiled(fault, truth, data):
    t, mean = data["t"], decay(truth, data)
    change = {
        None: 0.0,
        "bump": 4 * SD * np.exp(-(((t - 3) / 0.6) ** 2)),
        "outlier": 7 * SD * (np.arange(len(t)) == 11),
        "understated": data["y"] - mean,
        "overstated": -0.6 * (data["y"] - mean),
        "disagreement": decay(truth | {"k": 1.25 * truth["k"]}, data) - mean,
    }[fault]
    return data | {"y": data["y"] + change}


def calibration(seed, noise="known", method="vbayes", experiments=1, fault=None, **keys):
    """The job, its result, the truth, and the generator. A fault goes into the last experiment."""
    rng = np.random.default_rng([seed, list(NOISES).index(noise)])
    normals = PRIORS | ({"shift": (0.0, 0.3), "gain": (1.0, 0.05)} if noise == "instrument" else {})
    truth = {name: rng.normal(*prior) for name, prior in normals.items()}
    parameters = {name: {"prior": "normal", "mean": m, "sd": s} for name, (m, s) in normals.items()}
    if noise in LEVELS:
        truth["level"] = LEVELS[noise] * rng.lognormal(0, 0.5)
        parameters["level"] = {"prior": "lognormal", "mu": np.log(LEVELS[noise]), "sigma": 0.5}
    tables = {}
    for index in range(experiments):
        t = rng.uniform(0, 6, ROWS)
        data = spoiled(fault if index == experiments - 1 else None, truth, observe(noise, truth, t, rng))
        stated = NOISES[noise] or {"covariance": _covariance(t)}
        tables[f"e{index}"] = {"data": data, "model": decay, "vectorized": True, "observe": {"y": stated}}
    keys = {"seed": seed, "methods": [method], "mcmc": {"target_ess": 400}} | keys
    job = covey.Job(parameters=parameters, experiments=tables, **keys)
    return job, covey.run(job), truth, rng


def flags(seed, **options):
    return [fit.flags for fit in calibration(seed, **options)[1].fits]


def false_alarms(seeds, method, experiments):
    """How many sound jobs have any finding. The seeds go round the noise forms."""
    forms = list(NOISES)
    return sum(
        any(flags(seed, noise=forms[seed % len(forms)], method=method, experiments=experiments))
        for seed in seeds
    )


def detections(seeds, method, fault):
    """How often the spoilt experiment, of two, gets the right finding, and how often it gets any."""
    found = Counter()
    for seed in seeds:
        last = flags(seed, method=method, experiments=2, fault=fault)[-1]
        found.update(right=FAULTS[fault] in last, any=bool(last))
    return found["right"], found["any"]


def coverage(seed, noise, method, rows=200):
    """Of the predictive and the credible band, at new times that reach past the data."""
    job, result, truth, rng = calibration(seed, noise, method)
    new = observe(noise, truth, rng.uniform(0, 8, rows), rng)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Gaussian, which is unchecked")
        bands = predict(result, job, None, {"t": new["t"], "error": new["error"]}, draws=400)
    mean = decay(truth, new)
    return (
        np.mean((bands.y_predictive_low < new["y"]) & (new["y"] < bands.y_predictive_high)),
        np.mean((bands.y_credible_low < mean) & (mean < bands.y_credible_high)),
    )


def mean_coverage(seeds, noises, method):
    """The means of both coverages over data sets, and their standard errors."""
    shares = np.array([coverage(seed, noise, method) for noise in noises for seed in seeds])
    return shares.mean(axis=0), shares.std(axis=0, ddof=1) / np.sqrt(len(shares))


PREDICTABLE = [noise for noise in NOISES if noise != "covariance"]

if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    for method in sys.argv[2:] or ["vbayes", "mcmc"]:
        for experiments in (1, 3):
            alarms = false_alarms(range(count), method, experiments)
            print(f"{method}, {experiments} sound experiments: {alarms} alarms in {count}", flush=True)
        for fault in FAULTS:
            print(
                f"{method}, {fault}: (right, any) in {count // 4}",
                detections(range(count // 4), method, fault),
            )
        for noise in PREDICTABLE:
            means, errors = mean_coverage(range(count // 4), [noise], method)
            print(
                f"{method}, {noise}: (predictive, credible) {means.round(3)} +/- {errors.round(3)}",
                flush=True,
            )
