"""VBayes and SQP beside SciPy and lmfit: model runs, CPU time, and whether the answer is right.

Each peer has one setting for all problems, the one that got the most right in a small search. All are
given parameters divided by the prior's sd or the start's size, as a careful user would do.
"""

import itertools
import json
import os
import time
import tomllib
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import lmfit
import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

import covey
from benchmarks.commands import heading, row
from covey.problem.arrays import Matrix, Vector

MODE_TOLERANCE, SD_TOLERANCE = 0.05, 0.02
NOTES = f"""
Each cell is model runs / CPU ms. A right answer has its mode within {MODE_TOLERANCE} sd and its sds within \
{SD_TOLERANCE:.0%}: of the Gauss-Newton sds for the first three methods, and of the exact Hessian's for the \
last two. SQP runs alone, not from VBayes's mode. No method is charged twice for one point. The time leaves \
out imports. Covey's is all of `covey.run`, with the result file and its checks of the model and of the \
Gaussian, which the peers do not make; the runs for those checks are not in the cells."""


class Residuals:
    """A job's misfits, then its normal priors, in sds. It takes only models and tables from Covey."""

    def __init__(self, job: covey.Job) -> None:
        keys, parameters = tomllib.loads(job.text), job.parameters
        self.labels, self.start, self.scale = parameters.labels, parameters.start, parameters.typical
        self.bounds = parameters.lower / self.scale, parameters.upper / self.scale
        priors = [keys["parameters"][label] for label in self.labels]
        self.priors = [(i, prior["mean"], prior["sd"]) for i, prior in enumerate(priors) if "sd" in prior]
        self.terms = []
        for experiment in job.experiments:
            x = dict(experiment.table.columns)
            [(name, noise)] = keys["experiments"][experiment.name]["observe"].items()
            sd = noise.get("sd") or noise["relative"] * abs(x[name])
            model = job.simulator_of(experiment).model
            assert callable(model)
            self.terms.append((model, dict(experiment.constants), x, x[name], sd))
        self.points: set[bytes] = set()

    def __call__(self, scaled: Vector) -> Vector:
        self.points.add(scaled.tobytes())
        point = scaled * self.scale
        theta = dict(zip(self.labels, point, strict=True))
        misfits = [(model(fixed | theta, x) - y) / sd for model, fixed, x, y, sd in self.terms]
        return np.concatenate([*misfits, [(point[i] - mean) / sd for i, mean, sd in self.priors]])

    def energy(self, scaled: Vector) -> float:
        """Minus the log posterior."""
        misfits = self(scaled)
        return float(misfits @ misfits / 2)


def with_least_squares(residuals: Residuals, start: Vector) -> tuple[Vector, Matrix]:
    found = optimize.least_squares(
        residuals, start, bounds=residuals.bounds, x_scale="jac", ftol=1e-6, max_nfev=5000
    )
    inverse = np.linalg.inv(np.linalg.qr(found.jac, mode="r"))
    return found.x, inverse @ inverse.T


def with_lmfit(residuals: Residuals, start: Vector) -> tuple[Vector, Matrix]:
    """The noise is known, so the covariance must not be rescaled by the misfit, as it is by default."""
    parameters = lmfit.Parameters()
    for label, value, low, high in zip(residuals.labels, start, *residuals.bounds, strict=True):
        parameters.add(label, value, min=low, max=high)
    found = lmfit.minimize(
        lambda values: residuals(np.array(values)),
        parameters,
        scale_covar=False,
        nan_policy="propagate",
        ftol=1e-6,
        factor=1,
    )
    covariance = getattr(found, "covar", None)
    return np.array(found.params), np.full((len(start),) * 2, np.nan) if covariance is None else covariance


def with_slsqp(residuals: Residuals, start: Vector) -> tuple[Vector, Matrix]:
    """Then a Hessian by central differences, in n (n + 1) runs.

    SLSQP's first step is as long as the gradient, so it gets many more right on the energy's logarithm.
    """
    centre = optimize.minimize(
        lambda scaled: np.log(residuals.energy(scaled)),
        start,
        method="SLSQP",
        jac="3-point",
        bounds=optimize.Bounds(*residuals.bounds),
        options={"maxiter": 1000, "ftol": 1e-8},
    ).x
    least = residuals.energy(centre)

    def bend(move: Vector) -> float:
        return residuals.energy(centre + move) + residuals.energy(centre - move) - 2 * least

    moves = np.diag(1e-5 * np.maximum(abs(centre), 1))
    hessian = np.diag([bend(move) for move in moves])
    for i, j in itertools.combinations(range(len(start)), 2):
        hessian[i, j] = hessian[j, i] = (bend(moves[i] + moves[j]) - hessian[i, i] - hessian[j, j]) / 2
    return centre, moves @ np.linalg.inv(hessian) @ moves


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    starts: dict[str, float]  # overrides of the job's keys
    mode: Vector
    sds: dict[str, Vector]  # "vbayes" for Gauss-Newton's, "sqp" for the Hessian's


def hessian_sds(residuals: Residuals, mode: Vector) -> Vector:
    """NIST certifies only Gauss-Newton sds. These add the second-order term, by whitened complex steps."""

    def slopes(point: Vector, axes: Matrix) -> Matrix:
        return np.array([residuals(point + 1e-30j * axis).imag * 1e30 for axis in axes])

    centre = mode / residuals.scale
    axes = np.linalg.inv(np.linalg.qr(slopes(centre, np.eye(len(mode))).T, mode="r")).T
    changes = [slopes(centre + 1e-3 * axis, axes) - slopes(centre - 1e-3 * axis, axes) for axis in axes]
    hessian = np.eye(len(mode)) + np.array(changes) @ residuals(centre) / 2e-3
    return np.asarray(np.sqrt(np.diag(axes.T @ np.linalg.solve(hessian, axes))) * residuals.scale)


def cases(folder: Path) -> Iterator[Case]:
    davis = folder / "davis_synthetic"
    answer = json.loads((davis / "reference.json").read_text())
    sds = {kind: np.sqrt(np.diag(answer[f"{kind}_covariance"])) for kind in ("vbayes", "sqp")}
    yield Case(davis.name, davis / "job.toml", {}, np.array(answer["mode"]), sds)
    for path in sorted(folder.glob("nist/*/job.toml")):
        answer = json.loads(path.with_name("reference.json").read_text())["parameters"]
        mode, sd = (np.array([each[key] for each in answer.values()]) for key in ("mode", "sd"))
        sds = {"vbayes": sd, "sqp": hessian_sds(Residuals(covey.load_job(path)), mode)}
        far = {f"parameters.{label}.start": each["far_start"] for label, each in answer.items()}
        yield Case(f"{path.parent.name}, near", path, {}, mode, sds)
        yield Case(f"{path.parent.name}, far", path, far, mode, sds)


@dataclass(frozen=True)
class Outcome:
    runs: int
    seconds: float
    fault: str  # empty if the answer is right
    check_runs: int = 0

    def __str__(self) -> str:
        return f"{self.runs:,} / {self.seconds * 1e3:,.0f}" + (f" **{self.fault}**" if self.fault else "")


def fault(case: Case, kind: str, mode: Vector, covariance: Matrix) -> str:
    if not abs((mode - case.mode) / case.sds["vbayes"]).max() <= MODE_TOLERANCE:
        return "wrong mode"
    error = abs(np.sqrt(np.diag(covariance)) / case.sds[kind] - 1).max()
    if not np.isfinite(error):
        return "no sds"
    return f"sds {error:.0%} out" if error > SD_TOLERANCE else ""


def run_covey(method: str, case: Case) -> Outcome:
    job = covey.load_job(case.path, case.starts | {"methods": [method]})
    began = time.process_time()
    result = covey.run(job)
    seconds, found = time.process_time() - began, result.gaussians[method]
    wrong = fault(case, method, found.mode, found.covariance) or ("untrusted" if result.doubts else "")
    return Outcome(result.evaluations[method], seconds, wrong, result.checkpoint.check_evaluations)


def run_peer(solve: Callable[[Residuals, Vector], tuple[Vector, Matrix]], kind: str, case: Case) -> Outcome:
    residuals = Residuals(covey.load_job(case.path, case.starts))
    scale, began = residuals.scale, time.process_time()
    try:
        mode, covariance = solve(residuals, residuals.start / scale)
    except ValueError:  # LinAlgError is one
        return Outcome(len(residuals.points), time.process_time() - began, "failed")
    seconds = time.process_time() - began
    return Outcome(
        len(residuals.points), seconds, fault(case, kind, mode * scale, covariance * np.outer(scale, scale))
    )


METHODS: dict[str, Callable[[Case], Outcome]] = {
    "Covey VBayes": partial(run_covey, "vbayes"),
    "SciPy least_squares": partial(run_peer, with_least_squares, "vbayes"),
    "lmfit": partial(run_peer, with_lmfit, "vbayes"),
    "Covey SQP": partial(run_covey, "sqp"),
    "SciPy SLSQP + Hessian": partial(run_peer, with_slsqp, "sqp"),
}


def summarise(columns: list[tuple[Outcome, ...]]) -> None:
    row("**Right**", *(f"{sum(not each.fault for each in column)} of {len(column)}" for column in columns))
    middles = (Outcome(round(median(e.runs for e in c)), median(e.seconds for e in c), "") for c in columns)
    row("**Median**", *middles)
    row("**Median runs for checks**", *(median(each.check_runs for each in column) for column in columns))


def main() -> None:
    if not os.environ.get("COVEY_CASES"):
        print("Skipped: COVEY_CASES does not name the folder of reference cases.")
        return
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        problems, table = list(cases(Path(os.environ["COVEY_CASES"]))), []
        for method in METHODS.values():
            method(problems[0])  # pays for the imports
        heading("Problem, start", *METHODS)
        for case in problems:
            table.append([method(case) for method in METHODS.values()])
            row(case.name, *table[-1])
    summarise(list(zip(*table, strict=True)))
    print(NOTES)


if __name__ == "__main__":
    main()
