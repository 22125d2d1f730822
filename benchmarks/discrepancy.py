"""CPU time for one likelihood under a discrepancy, as the rows grow. The data is synthetic."""

import time

import numpy as np

import covey


def seconds(rows, kernel):
    rng, process = np.random.default_rng(0), {"along": "t", "kernel": kernel}
    experiment = {"data": {"t": rng.random(rows), "y": rng.normal(size=rows)}, "model": lambda p, x: x["t"]}
    experiment["observe"] = {"y": {"sd": 1.0, "discrepancy": process}}
    parameters = {"a": {"prior": "normal", "mean": 0, "sd": 1}}
    problem = covey.Job(parameters=parameters, experiments={"e": experiment}).problem
    times = []
    for _ in range(15):
        began = time.process_time()
        problem.log_likelihood_at(problem.parameters.start, np.zeros(rows))
        times.append(time.process_time() - began)
    return float(np.median(times))


if __name__ == "__main__":
    for kernel, sizes in (("exponential", (1000, 10_000, 100_000, 1_000_000)), ("matern52", (100, 1000))):
        for rows in sizes:
            each = seconds(rows, kernel)
            print(f"{kernel:12} {rows:>9,} rows  {1e3 * each:8.2f} ms  {1e9 * each / rows:8.0f} ns a row")
