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
    "correlated": "pattern",
    "hidden": "pattern",
    "specimens": "pull",
}
# These spoil every experiment, under one inferred noise level: their number, and the errors' covariance.
ERRORS = {
    "correlated": (2, lambda t: 3 * _covariance(t, 1.0) + 0.1 * SD**2 * np.eye(len(t))),
    "hidden": (12, lambda t: 3 * _covariance(t, 10.0) + 0.001 * SD**2 * np.eye(len(t))),
    "specimens": (10, lambda t: SD**2 * (9 + np.eye(len(t)))),
}
DIRECTIONS = dict.fromkeys(FAULTS, "narrow") | {"outlier": "", "overstated": "wide"}


def decay(theta, x):
    return theta["A"] * np.exp(-theta["k"] * x["t"]) + theta["c"]


def _covariance(t, length=0.5):
    return SD**2 * np.exp(-abs(t[:, None] - t) / length)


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


def spoiled(fault, truth, data, rng):
    t, mean = data["t"], decay(truth, data)
    if fault in ERRORS:
        return data | {"y": mean + np.linalg.cholesky(ERRORS[fault][1](t)) @ rng.standard_normal(len(t))}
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
    """The job, its result, the truth, and the generator. Most faults go into the last experiment alone."""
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
        own = fault if index == experiments - 1 or fault in ERRORS else None
        data = spoiled(own, truth, observe(noise, truth, t, rng), rng)
        stated = NOISES[noise] or {"covariance": _covariance(t)}
        tables[f"e{index}"] = {"data": data, "model": decay, "vectorized": True, "observe": {"y": stated}}
    keys = {"seed": seed, "methods": [method], "mcmc": {"target_ess": 400}} | keys
    job = covey.Job(parameters=parameters, experiments=tables, **keys)
    return job, covey.run(job), truth, rng


def false_alarms(seeds, method, experiments):
    """How many sound jobs have any finding, a second mode or a pile. The seeds go round the noise forms."""
    forms = list(NOISES)
    results = (calibration(seed, forms[seed % len(forms)], method, experiments)[1] for seed in seeds)
    return sum(bool(any(fit.flags for fit in each.fits) or each.modes or each.piles) for each in results)


def direction(result):
    """What the summary says of the intervals."""
    text = str(result)
    return "narrow" * ("too narrow" in text) + "wide" * ("may be wider" in text)


def true_ratios(result, truth, fault):
    """The sds of the linearised estimate's error under the errors' true covariance, over the posterior's."""
    prior, level = np.diag([sd**-2 for _, sd in PRIORS.values()]), SD
    if fault in ERRORS:
        level = result.view.centre[-1]
    precision, scatter = prior.copy(), prior.copy()
    for index, table in enumerate(result.contents.tables.values()):
        t, fall = table["t"], np.exp(-truth["k"] * table["t"])
        slopes = np.column_stack([fall, -truth["A"] * t * fall, t**0]) / level**2
        errors = ERRORS[fault][1](t) if fault in ERRORS else (SD * (1 + index)) ** 2 * np.eye(len(t))
        precision += level**2 * slopes.T @ slopes
        scatter += slopes.T @ errors @ slopes
    covariance = np.linalg.inv(precision)
    return np.sqrt((covariance @ scatter @ covariance).diagonal() / covariance.diagonal())


def detections(seeds, method, fault):
    """Counts of jobs by outcome; and, where the truth is known, each job's stated and true largest ratio."""
    found, ratios = Counter(), []
    noise, experiments = ("inferred", ERRORS[fault][0]) if fault in ERRORS else ("known", 2)
    for seed in seeds:
        _, result, truth, _ = calibration(seed, noise, method, experiments, fault)
        flags = {flag for fit in result.fits[0 if fault in ERRORS else -1 :] for flag in fit.flags}
        said, right = direction(result), DIRECTIONS[fault]
        found.update(named=FAULTS[fault] in flags, any=bool(flags))
        found.update(right=said == right != "", wrong=bool(said) and said != (right or "narrow"))
        if said == "narrow" and fault in (*ERRORS, "understated"):
            true = true_ratios(result, truth, fault)
            ratios.append((result.width_ratios[true.argmax()], true.max()))
    return found, np.array(ratios).reshape(-1, 2)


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
            found, ratios = detections(range(count // 4), method, fault)
            print(f"{method}, {fault}, of {count // 4}:", dict(found), flush=True)
            if len(ratios):
                print("  too narrow by (stated, true), medians:", np.median(ratios, axis=0).round(1))
                print("  stated / true, 10% to 90%:", np.quantile(np.divide(*ratios.T), [0.1, 0.9]).round(2))
        for noise in PREDICTABLE:
            means, errors = mean_coverage(range(count // 4), [noise], method)
            print(
                f"{method}, {noise}: (predictive, credible) {means.round(3)} +/- {errors.round(3)}",
                flush=True,
            )
