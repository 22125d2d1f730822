"""The search for what an emulator lacks, by climbs on the model itself."""

from dataclasses import replace

import numpy as np

from covey.methods.emulator.exploration import UNDERWEIGHT, framed, lacked
from covey.methods.emulator.explorer import Explorer
from covey.methods.emulator.multistart import Optima, climb
from covey.methods.emulator.propriety import DROP, exact_fit
from covey.methods.emulator.search import noted, prior_design
from covey.methods.population.scales import MarginalScale
from covey.methods.population.weights import normalised
from covey.problem.arrays import Mask, Matrix, Vector


def _recentred(explorer: Explorer, optima: Optima) -> Optima:
    """Centre the scales of endless priors on the best optimum."""
    parameters, best = explorer.problem.parameters, int(optima.log_likelihood.argmax())
    point, typical = optima.points[best], parameters.typical
    bound = np.where(np.isfinite(parameters.lower), parameters.lower, parameters.upper)
    conditional = typical / np.linalg.norm(np.linalg.inv(optima.roots[best]), axis=0)
    free = np.max(
        [
            abs(point - parameters.start),
            abs(point),
            np.where(conditional < 1e11 * typical, 3 * conditional, typical),
        ],
        axis=0,
    )
    width = np.where(np.isfinite(bound), np.maximum(abs(point - bound), 1e-3 * typical), free)
    explorer.state, explorer.problem = (
        replace(explorer.state, centre=point, width=width),
        framed(explorer.problem, point, width),
    )
    old, new = MarginalScale(parameters), MarginalScale(explorer.problem.parameters)
    z = old.place(optima.points)
    step = 1e-6 * np.maximum(abs(z), 1)
    stretch = np.nan_to_num((new.place(old.points(z + step)) - new.place(old.points(z))) / step)
    return replace(
        optima, roots=optima.roots * np.where(parameters.endless & (stretch > 0), stretch, 1)[..., None]
    )


def search(
    explorer: Explorer, starts: Matrix, learn: bool = True, thorough: bool = False, dips: Matrix | None = None
) -> Optima:
    """Climb from these starts and a scan's dips, and note the ends. `thorough` ones trust no emulator."""
    dips = starts[:0] if dips is None else dips
    problem, state, before = explorer.problem, explorer.state, explorer.remaining
    shortest = 0.1 if problem.scatter is not None else 1e-4 if learn else 1e-6
    optima = climb(
        problem,
        lambda points, telling: explorer.run(points, learn if thorough else telling & learn),
        np.vstack([starts, dips]),
        lambda: explorer.remaining > 0,
        state.assessment.bar,
        explorer.emulated if learn and not thorough else None,
        shortest,
        narrow=len(dips),
    )
    logs = optima.log_likelihood
    if (
        not state.search.starts
        and not state.emulator
        and problem.parameters.endless.any()
        and logs.max() > -np.inf
    ):
        optima = _recentred(explorer, optima)
    found = noted(state.search, explorer.problem.parameters, optima, int(before - explorer.remaining))
    explorer.state = replace(explorer.state, search=found)
    explorer.give_up(exact_fit(problem, optima.points[logs.argmax()]))
    explorer.probe(optima.points[logs > logs.max() - DROP - starts.shape[1]])
    return optima


def look_elsewhere(
    explorer: Explorer, count: int, starts: Matrix, dips: Matrix | None = None
) -> tuple[Optima, float]:
    """Climb from these starts and dips, from where the emulator is unsure, and from the prior; then refit.

    Returns the share of the mass that the emulator lacked, if a climb vouches for that.
    """
    earlier, sample = explorer.emulated, explorer.state.sample
    if earlier and sample:
        points = np.unique(sample.particles.points[earlier(sample.particles.points).speculative], axis=0)
        starts = np.vstack([starts, explorer.rng.permutation(points)[: count // 2]])
    more = prior_design(explorer.problem.parameters, explorer.rng, max(count - len(starts), 1))
    optima = search(explorer, np.vstack([starts, more]), dips=dips)
    explorer.refit(thorough=True)
    logs, sample = optima.log_likelihood, explorer.state.sample
    if not (earlier and explorer.emulated and sample):
        return optima, 1.0
    vouched = (logs > earlier(optima.points).proposal + UNDERWEIGHT) & (
        logs > explorer.state.assessment.bar - 2
    )
    return optima, lacked(
        earlier, explorer.emulated, sample.particles.points, np.inf
    ) if vouched.any() else 0.0


def overlooked(explorer: Explorer) -> Vector:
    """Each optimum's share of the mass, by Laplace's approximation, if the proposal lacks it; else 0."""
    found, emulated = explorer.state.search, explorer.emulated
    if emulated is None or found.points is None or found.log_masses is None or not len(found.points):
        return np.zeros(0)
    lacking = found.heights > emulated(found.points).proposal + UNDERWEIGHT
    return np.where(lacking, normalised(found.log_masses), 0)


def revisit(explorer: Explorer, optima: Mask) -> None:
    """Learn from runs around these optima: a climb's own may be too few for a mode to be told apart."""
    found, scale = explorer.state.search, MarginalScale(explorer.problem.parameters)
    assert found.points is not None and found.roots is not None
    steps = explorer.rng.standard_normal((4 * explorer.inputs + 4, *found.points[optima].shape))
    z = scale.place(found.points[optima]) + 1.5 * np.einsum("oij,noj->noi", found.roots[optima], steps)
    explorer.run(scale.points(z.reshape(-1, z.shape[-1])))
    explorer.refit(thorough=True)
