"""A result as tables of text, and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from covey.assess.view import METHODS
from covey.methods.laplace.analysis import analyse
from covey.methods.laplace.check import HIGHEST_K
from covey.methods.laplace.gaussian import Gaussian
from covey.problem.arrays import Matrix, Vector
from covey.problem.seams import Status
from covey.report import findings
from covey.report.data import QUANTILES, ResultData
from covey.report.words import Rows, duration, number, table, without_priors
from covey.store.layout import method_groups

MOST_IN_MATRIX = 12  # parameters; larger matrices are in the JSON, the file and the report
MOST_PAIRS = 6
HOW_TO_CHECK = 'For a check, add "mcmc" to the methods, or set output.check_gaussians = true.'
KINDS = {
    Status.NAN: "gave NaN or infinity",
    Status.ERROR: "ended in an error",
    Status.TIMEOUT: "timed out",
    Status.CRASH: "crashed",
}


def phase(result: ResultData) -> str:
    """Where an unfinished run has got to."""
    checkpoint = result.checkpoint
    if result.status in ("finished", "untrusted"):
        return "done"
    if checkpoint.method == "mcmc" and checkpoint.mcmc:
        return checkpoint.mcmc.phase
    return checkpoint.method or "starting"


def status_line(result: ResultData) -> str:
    if result.status in ("finished", "untrusted"):
        return f"Status: {result.status}"
    state = result.checkpoint.mcmc
    progress = f", about {state.progress:.0%} done" if state and 0 < state.progress < 1 else ""
    killed = " (or killed)" if result.status == "running" else ""
    return f"Status: {result.status}{killed}. Phase: {phase(result)}{progress}. `covey run` continues it."


def labels(result: ResultData) -> list[str]:
    """Each parameter's label, with its unit."""
    blocks = result.problem.parameters.blocks
    return [label + f" ({block.unit})" * bool(block.unit) for block in blocks for label in block.labels]


def draw_rows(result: ResultData) -> Rows:
    rows = [
        [
            "parameter",
            "prior",
            "mean",
            "MC error",
            "sd",
            "5%",
            "50%",
            "95%",
            "MAP",
            "R-hat",
            "bulk ESS",
            "tail ESS",
        ]
    ]
    for i, (label, prior) in enumerate(zip(labels(result), result.problem.parameters.priors, strict=True)):
        of = {name: float(values[i]) for name, values in result.statistics.items()}
        places = [number(of[name], of["sd"]) for name in (*QUANTILES, "map")]
        sizes = [f"{of[name]:,.0f}" if np.isfinite(of[name]) else "-" for name in ("ess_bulk", "ess_tail")]
        centre = [number(of["mean"], of["sd"]), number(of["mcse_mean"], digits=2), number(of["sd"])]
        rows.append([label, str(prior), *centre, *places, number(of["rhat"], digits=4), *sizes])
    return rows


def comparison_rows(result: ResultData) -> Rows:
    """Each method's centre, sd, and sd relative to the prior value, side by side."""
    parameters = result.problem.parameters
    columns = [["parameter", *labels(result)], ["prior", *map(str, parameters.priors)]]
    for name, covariance in result.covariances.items():
        sd = np.sqrt(np.diag(covariance))
        centre = result.gaussians[name].mode if name in result.gaussians else result.statistics["mean"]
        columns.append([f"{name} {'mean' if name == 'mcmc' else 'mode'}", *map(number, centre, sd)])
        columns.append(["sd", *map(number, sd)])
        columns.append(_relative_sds(result, name))
    check = result.checkpoint.checks.get(result.view.method) if result.view else None
    if check and check.pareto_k <= HIGHEST_K:  # with no draws to go by, and weights that can be relied on
        columns.append(["reweighted mean", *map(number, check.mean, check.sd)])
        columns.append(["sd", *map(number, check.sd)])
    return [list(row) for row in zip(*columns, strict=True)]


def _relative_sds(result: ResultData, method: str) -> list[str]:
    relative = analyse(result.problem.parameters, result.covariances[method]).relative_sd
    return ["sd/prior value", *_cells(relative, ".2%")]


def _cells(values: Vector, form: str) -> list[str]:
    return [format(value, form) if np.isfinite(value) else "-" for value in values]


def _pair_rows(result: ResultData, correlations: dict[str, Matrix]) -> Rows:
    """The pairs that any method finds most closely correlated."""
    first, second = np.triu_indices(len(result.parameters), 1)
    values = np.array([correlation[first, second] for correlation in correlations.values()]).T
    closest = np.argsort(-np.nan_to_num(abs(values)).max(axis=1), kind="stable")[:MOST_PAIRS]
    names = result.parameters
    rows = [[f"{names[first[i]]}, {names[second[i]]}", *_cells(values[i], "z.3f")] for i in closest]
    return [["closest correlations", *correlations], *rows]


def eigen_rows(result: ResultData) -> Rows:
    """Eigenvalues of the covariance relative to the prior values, with each eigenvector's largest entries."""
    shown = min(len(result.parameters), MOST_IN_MATRIX)
    columns = [["rank", *map(str, range(1, shown + 1))]]
    for name, covariance in result.covariances.items():
        analysis = analyse(result.problem.parameters, covariance)
        columns.append([f"{name} eigenvalue", *map(number, analysis.eigenvalues[:shown])])
        vectors = [np.nan_to_num(vector) for vector in analysis.eigenvectors.T[:shown]]
        largest = [[i for i in np.argsort(-abs(v))[:2] if abs(v[i]) > 0.1] for v in vectors]
        words = [
            " ".join(f"{v[i]:+.2f} {result.parameters[i]}" for i in top)
            for v, top in zip(vectors, largest, strict=True)
        ]
        columns.append(["eigenvector", *(word or "-" for word in words)])
    return [list(row) for row in zip(*columns, strict=True)]


def cost_rows(result: ResultData) -> Rows:
    rows = [["method", "evaluations", "failed", "wall time"]]
    for name, cost in result.checkpoint.costs.items():
        rows.append(
            [name, f"{cost.account.evaluations:,}", f"{cost.account.failed:,}", duration(cost.seconds)]
        )
    return [*rows, ["checks", f"{result.checkpoint.check_evaluations:,}", "", ""]]


def failure_lines(result: ResultData) -> Iterator[str]:
    checkpoint = result.checkpoint
    for name, cost in checkpoint.costs.items():
        account = cost.account
        if account.failed:
            kinds = ", ".join(
                f"{account.counts[kind]:,} {words}" for kind, words in KINDS.items() if account.counts[kind]
            )
            count = f"{account.failed:,} of {account.evaluations:,}"
            yield f"{METHODS[name]}: {count} runs failed, and were rejected: {kinds}."
            for failure in {failure.status: failure for failure in account.failures}.values():
                yield f"  At {result.problem.parameters.describe(failure.point)}: {failure.message}"
            if name == "mcmc" and checkpoint.cut:
                yield f"  {checkpoint.cut.account}"


def search_line(name: str, gaussian: Gaussian) -> str:
    return f"{METHODS[name]} {'stopped: ' * (not gaussian.reason.startswith('converged'))}{gaussian.reason}."


def check_line(result: ResultData, name: str) -> str:
    lead = f"The {METHODS[name]} Gaussian is"
    if not (check := result.checkpoint.checks.get(name)):
        return f"{lead} unchecked."
    unsaid = "Pareto k" not in check.reason and np.isfinite(check.pareto_k)
    return f"{lead} {check.verdict}{f' (Pareto k {check.pareto_k:.2f})' * bool(unsaid)}. {check.reason}"


def search_lines(result: ResultData) -> Iterator[str]:
    for name, gaussian in result.gaussians.items():
        yield search_line(name, gaussian)
        yield from (f"  {note}" for note in gaussian.notes)


def _estimates(result: ResultData) -> Iterator[str]:
    if result.statistics:
        rows = draw_rows(result)
        if not result.gaussians:
            rows = [[*row, cell] for row, cell in zip(rows, _relative_sds(result, "mcmc"), strict=True)]
        yield table(rows, left=2)
    if result.gaussians:
        rows = comparison_rows(result)
        yield table(without_priors(rows)) if result.statistics else table(rows, left=2)


def _verdicts(result: ResultData) -> Iterator[str]:
    lines = [*search_lines(result), *(check_line(result, name) for name in result.gaussians)]
    if result.gaussians.keys() - result.checkpoint.checks.keys():
        lines.append(HOW_TO_CHECK)
    yield "\n".join(lines + (result.caveats if result.provisional else []))  # other caveats repeat a check
    if result.view:
        heading = f"What the data informed, by {result.view.source}:"
        yield "\n  ".join([heading, *findings.informed_lines(result)])
        yield "\n  ".join(["The fit:", *findings.fit_lines(result)])


def _chain_lines(result: ResultData) -> Iterator[str]:
    if state := result.checkpoint.mcmc:
        line = f"MCMC: {state.sampler}, {len(state.starts)} chains of {result.count:,} kept draws"
        yield line + (f", acceptance {state.acceptance:.0%}." if np.isfinite(state.acceptance) else ".")
        yield from (f"  {note}" for note in state.notes)


def _assessment(result: ResultData) -> Iterator[str]:
    yield table(without_priors(findings.informed_rows(result)), left=2)
    if len(combinations := findings.combination_rows(result)) > 1:
        yield table(combinations[: MOST_IN_MATRIX + 1])
        if len(combinations) > MOST_IN_MATRIX + 1:
            yield "The other combinations are in `covey summary --json` and `covey report`."
    yield table(findings.fit_rows(result), left=3)


def _matrix(title: str, names: Sequence[str], matrix: Matrix, form: str) -> str:
    return table(
        [[title, *names], *([name, *_cells(row, form)] for name, row in zip(names, matrix, strict=True))]
    )


def _covariances(result: ResultData) -> Iterator[str]:
    """One method's matrices in full, and every method's closest correlations and eigenvectors."""
    names, covariances = result.parameters, result.covariances
    correlations = {
        name: analyse(result.problem.parameters, c).correlation for name, c in covariances.items()
    }
    small = len(names) <= MOST_IN_MATRIX
    if small:
        best = result.view.method if result.view else next(iter(covariances))
        yield _matrix(f"{best} covariance", names, covariances[best], ".3g")
        yield _matrix(f"{best} correlation", names, correlations[best], "z.3f")
    if len(covariances) > 1 or not small:
        if len(names) > 1:
            yield table(_pair_rows(result, correlations))
        yield "Each method's whole covariance and correlation matrices are in `covey summary --json`."
    yield table(eigen_rows(result))


def _sections(result: ResultData) -> Iterator[str]:
    """The answer and whether to trust it; then how it was reached; then the numbers behind the words."""
    doubts = [f"Not to be trusted. {doubt}" for doubt in result.doubts]
    yield "\n".join(filter(None, [result.study.title, status_line(result), *doubts]))
    yield from _estimates(result)
    yield from _verdicts(result)
    yield "\n".join(_chain_lines(result))
    yield table(cost_rows(result))
    yield "\n".join(failure_lines(result))
    if result.view:
        yield from _assessment(result)
    if any(np.isfinite(covariance).any() for covariance in result.covariances.values()):
        yield from _covariances(result)


def as_text(result: ResultData) -> str:
    return "\n\n".join(filter(None, _sections(result)))


def _plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def as_dict(result: ResultData) -> dict[str, Any]:
    """Each method has the variables and attributes of its group in the file."""
    parameters, state = result.problem.parameters, result.checkpoint.mcmc
    units = [block.unit for block in parameters.blocks for _ in block.labels]
    found: dict[str, Any] = {"title": result.study.title, "status": result.status, "phase": phase(result)}
    found |= {
        "doubts": result.doubts,
        "seed": result.study.seed,
        "check_evaluations": result.checkpoint.check_evaluations,
    }
    found["parameters"] = {
        label: {
            "prior": str(prior),
            "unit": unit,
            **{name: values[i] for name, values in result.statistics.items()},
        }
        for i, (label, prior, unit) in enumerate(
            zip(parameters.labels, parameters.priors, units, strict=True)
        )
    }
    for name, group in method_groups(result.study, result.checkpoint, result.covariances.get("mcmc")).items():
        found[name] = group.attrs | {
            key: v.data for key, v in group.variables.items() if key != "tune_in_covariance"
        }
    if state:
        found["mcmc"] |= {"chains": len(state.starts), "draws": result.count}
        found["mcmc"] |= {"acceptance": state.acceptance, "progress": state.progress}
    plain: dict[str, Any] = _plain(found | findings.as_dicts(result))
    return plain
