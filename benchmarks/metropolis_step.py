"""The cost of a Metropolis step, against a bare hand-written NumPy loop on the same model."""

import time
from pathlib import Path

import numpy as np

import covey
from covey.models.fireball import radius

JOB = Path(__file__).parent.parent / "jobs/trinity.toml"
STEPS = 200_000


def bare_loop(job, covariance, steps):
    names, x = job.parameters.labels, dict(job.experiments[0].table.columns)
    mean, sd = np.array([prior.arguments for prior in job.parameters.priors]).T
    observed, factor, rng = x["R"], np.linalg.cholesky(covariance), np.random.default_rng(1)

    def log_posterior(point):
        if point[5] <= 0:
            return -np.inf
        residuals = (radius(dict(zip(names, point, strict=True), rho0=1.0), x) - observed) / point[5]
        z = (point - mean) / sd
        return -0.5 * (residuals @ residuals + z @ z) - len(observed) * np.log(point[5])

    point, lp, draws = mean, log_posterior(mean), np.empty((steps, 6))
    for step in range(steps):
        proposal = point + factor @ rng.standard_normal(6)
        proposed = log_posterior(proposal)
        if np.log(rng.random()) < proposed - lp:
            point, lp = proposal, proposed
        draws[step] = point
    return draws


def cpu_seconds(work):
    began = time.process_time()
    value = work()
    return time.process_time() - began, value


def main():
    """Covey's figure is the whole of `covey.run`: adaptation, diagnostics and the file included."""
    print("| Model | Covey, us a step | Bare loop | Ratio |\n|---|---|---|---|")
    for vectorized in (False, True):
        job, ours, bare = covey.load_job(JOB, {"experiments.film.vectorized": vectorized}), [], []
        for _ in range(3):
            seconds, result = cpu_seconds(lambda job=job: covey.run(job))
            ours.append(seconds / (3 * STEPS))
            proposal = result.covariances["mcmc"] * 2.38**2 / 6
            bare.append(
                cpu_seconds(lambda job=job, proposal=proposal: bare_loop(job, proposal, STEPS))[0] / STEPS
            )
        name = "vectorized" if vectorized else "plain"
        print(f"| {name} | {min(ours) * 1e6:.1f} | {min(bare) * 1e6:.1f} | {min(ours) / min(bare):.2f} |")


if __name__ == "__main__":
    main()
