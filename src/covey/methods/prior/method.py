"""`methods = ["prior"]`: one round of runs, and what they show."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from annotated_types import Interval

from covey.methods.prior import reach
from covey.methods.prior.design import dependent, from_marginals, prior_design, sobol_shares
from covey.methods.protocol import SPENT, Context, Labelled, Method, MethodState
from covey.problem.arrays import Matrix, record
from covey.problem.posterior import Problem
from covey.problem.seams import Runs, stream

MOST_RUNS = 100_000
MOST_INPUTS = 100  # parameters that the model reads, for Sobol indices
RUNS_AN_INPUT = 4  # the fewest from which they are estimated
SAMPLES = 8192  # of the surrogate, for each input; a quarter as many beyond 20 inputs
POORLY_FITTED = 0.1  # the unexplained share of an output's variance
QUANTILES = {"minimum": 0.0, "q05": 0.05, "q50": 0.5, "q95": 0.95, "maximum": 1.0}


@record(name="prior options")
class PriorOptions:
    runs: Annotated[int, Interval(ge=2, le=MOST_RUNS)] = 256


def _step(context: Context, state: MethodState | None) -> MethodState:
    problem, ensemble, wanted = context.problem, context.ensemble, context.options.runs
    design = prior_design(problem.parameters, stream(context.seed, "prior ensemble"), wanted)
    if not problem.runnable:
        points, runs = context.known()
        return ensemble.once(lambda _: _study(problem, context.seed, design, points, runs))
    stored = state.inner if state and state.inner and not problem.vectorized else 0  # and so free
    points = design[: stored + ensemble.remaining]
    if not len(points):
        return MethodState(done=True, doubts=(SPENT,), group="sensitivity")
    found = ensemble.once(lambda evaluate: _study(problem, context.seed, points, points, evaluate(points)))
    return replace(
        found, inner=len(points), rounds=1, doubts=found.doubts + (SPENT,) * (len(points) < wanted)
    )


def _study(problem: Problem, seed: int, draws: Matrix, points: Matrix, runs: Runs) -> MethodState:
    state = MethodState(progress=1.0, done=True, arrays=_prior_group(problem, draws), group="sensitivity")
    notes, lost = list[str](), int((~runs.ok).sum())
    if lost == len(points):
        return replace(state, doubts=(f"None of its {lost:,} runs gave a result. {runs.message}".strip(),))
    if lost:
        notes.append(f"{lost:,} of {len(points):,} runs failed or were infeasible, and are left out.")
    if problem.parameters.endless.any():
        notes.append("A flat prior with no bounds is stood in for by a normal about its start.")
    points, outputs = points[runs.ok], runs.outputs[runs.ok]
    reached = reach.reach(problem, points, outputs)
    by_output = dict(zip(QUANTILES, np.quantile(outputs, list(QUANTILES.values()), axis=0), strict=True))
    by_output["observed"] = np.concatenate([term.observed for term in problem.terms])
    by_output["outside"] = reached.outside.astype(float)
    indices, remarks = _sensitivity(problem, seed, points, outputs)
    names = [f"{term.experiment}.{term.column}[{row}]" for term in problem.terms for row in term.rows]
    arrays = {
        name: Labelled(("output", "parameter")[: values.ndim], values, {"output": tuple(names)})
        for name, values in (by_output | indices).items()
    }
    arrays["nearest"] = Labelled(("parameter",), points[reached.misfits.argmin()])
    return replace(
        state, arrays=state.arrays | arrays, notes=(*reach.in_words(problem, reached), *notes, *remarks)
    )


def _prior_group(problem: Problem, draws: Matrix) -> dict[str, Labelled]:
    """As ArviZ expects it."""
    return {
        f"prior/{name}": Labelled(("chain", "draw", f"{name}_dim_0")[: values.ndim], values)
        for name, place in problem.parameters.places.items()
        for values in [draws[None, :, place]]
    }


def _sensitivity(
    problem: Problem, seed: int, points: Matrix, outputs: Matrix
) -> tuple[dict[str, Matrix], list[str]]:
    from covey.methods.prior.sobol import sobol_indices

    parameters, read, linked = problem.parameters, problem.modelled, problem.link(outputs)
    inputs, size = parameters.to_marginal(points)[:, read], int(read.sum())
    usable = np.isfinite(linked).all(axis=1) & np.isfinite(inputs).all(axis=1)
    if not 0 < size <= MOST_INPUTS:
        return {}, [
            f"There are no Sobol indices: they need a model that reads 1 to {MOST_INPUTS} parameters."
        ]
    if usable.sum() < (fewest := RUNS_AN_INPUT * (size + 1)):
        return {}, [f"There are no Sobol indices: they need at least {fewest} runs that succeed."]
    rng = stream(seed, "sobol indices")
    shares = sobol_shares(rng, SAMPLES // (1 if size <= 20 else 4), 2 * parameters.size)
    a, b = (
        parameters.to_marginal(from_marginals(parameters, rng, half))[:, read]
        for half in np.hsplit(shares, 2)
    )
    order = np.flatnonzero(usable) if problem.runnable else rng.permutation(np.flatnonzero(usable))
    found = sobol_indices(inputs[order], linked[order], a, b)
    arrays = {"unexplained": found.unexplained}
    for name in ("first", "total", "first_error", "total_error"):
        arrays[f"sobol_{name}"] = np.zeros((problem.observations, parameters.size))
        arrays[f"sobol_{name}"][:, read] = getattr(found, name)
    notes = ["The Sobol indices take the parameters as independent, which under this prior they are not."]
    notes *= dependent(parameters)
    if poor := int((found.unexplained > POORLY_FITTED).sum()):
        notes.append(
            f"The Sobol indices of {poor:,} of {problem.observations:,} outputs are rough: a surrogate "
            f"misses up to {np.nanmax(found.unexplained):.0%} of their variance. More runs would help."
        )
    return arrays, notes


def _runs(problem: Problem, options: PriorOptions) -> tuple[int, int]:
    return (options.runs * problem.runnable,) * 2


PRIOR = Method("prior", "The prior ensemble", _step, _runs, PriorOptions, always_share=True)
