"""The search for what an emulator lacks, by climbs on the model itself."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from covey.methods.emulator import lines
from covey.methods.emulator.exploration import UNDERWEIGHT, framed, lacked
from covey.methods.emulator.explorer import Explorer
from covey.methods.emulator.multistart import Aim, Optima, climb
from covey.methods.emulator.propriety import DROP, exact_fit
from covey.methods.emulator.search import noted, prior_design
from covey.methods.population.scales import MarginalScale
from covey.problem.arrays import Indices, Matrix, Vector

FIND = 0.008  # the share of the mass which, if a proposal lacked it, is a find
OFF_PLATEAUS, LOOSE = (
    12,
    0.5,
)  # climbs; and the width of an input's central 68% that calls for them, in prior sds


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
    explorer: Explorer, starts: Matrix, learn: bool = True, aim: Aim | Indices = Aim.POSTERIOR
) -> Optima:
    """Climb from these starts, and note the ends. If all are to summits, they trust no emulator."""
    problem, state, before, summit = (
        explorer.problem,
        explorer.state,
        explorer.remaining,
        np.all(aim == Aim.SUMMIT),
    )
    shortest = 0.1 if problem.scatter is not None else 1e-4 if learn else 1e-6
    optima = climb(
        problem,
        lambda points, telling: explorer.run(points, learn if summit else telling & learn),
        starts,
        lambda: explorer.remaining > 0,
        state.assessment.bar,
        explorer.emulated if learn and not summit else None,
        shortest,
        aim=aim,
        rehearsing=bool(np.all(aim == Aim.POSTERIOR)),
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


def scan(explorer: Explorer, point: Vector, learn: bool = True) -> list[Optima]:
    """Scan the lines through a point and climb from their dips, for as long as that finds more modes."""
    found = list[Optima]()
    while explorer.remaining > 0 and len(dips := lines.scan(explorer, point)):
        before = max(explorer.state.search.modes, 1)
        found.append(search(explorer, dips, learn, Aim.NARROW))
        if explorer.state.search.modes <= before:
            break
        # With narrow modes about, climbs that find nothing are no reason to discount doubt.
        explorer.state = replace(explorer.state, discount=0.0)
    height = explorer.state.emulator.whitening.height if explorer.state.emulator else np.inf
    explorer.state = replace(explorer.state, scanned=explorer.remaining > 0, scanned_from=height)
    return found


def off_plateaus(explorer: Explorer) -> Matrix:
    """Starts that keep what the data pin down, and draw the loose inputs from what they seem to rule out.

    A rate that is too fast to matter may matter again, and fit better, when it and another are slow. Climbs
    from the prior seldom get there, since they must find the other inputs first.
    """
    state, emulated, problem = explorer.state, explorer.emulated, explorer.problem
    none = np.zeros((0, problem.parameters.size))
    if not (emulated and state.emulator and state.sample) or len(state.emulator.experts) == 1:
        return none
    points = state.sample.particles.points
    firm = points[~emulated(points).speculative]
    if len(firm) < len(points) / 2:
        return none
    low, high = np.quantile(problem.parameters.to_normal(firm), [0.16, 0.84], axis=0)
    loose = problem.modelled & ~problem.parameters.endless & (high - low > LOOSE)
    if not 0 < loose.sum() < explorer.inputs:
        return none
    fresh = prior_design(problem.parameters, explorer.rng, 10 * OFF_PLATEAUS)
    starts = np.where(loose, fresh, firm[explorer.rng.integers(len(firm), size=len(fresh))])
    starts = starts[np.isfinite(problem.parameters.log_prior(starts))]
    return starts[emulated(starts).plain < state.assessment.floor - 5][:OFF_PLATEAUS]


def elsewhere(explorer: Explorer, count: int, starts: Matrix, informed: Matrix | None = None) -> Optima:
    """`count` climbs: from these starts, from where doubt alone keeps mass, and from the prior.

    Where doubt has had to be discounted, the likelihood may be terraced. Those from the prior, up to half
    of the climbs, then go on to summits, where the others end on the first terrace.
    `informed` starts climb too. They owe something to the posterior, so their arrivals are not counted.
    """
    state, emulated = explorer.state, explorer.emulated
    if emulated and state.sample:
        points = state.sample.particles.points
        points = np.unique(points[emulated(points).speculative], axis=0)
        starts = np.vstack([starts, explorer.rng.permutation(points)[: count // 2]])
    more = prior_design(explorer.problem.parameters, explorer.rng, max(count - len(starts), 1))
    every = np.vstack([starts, more, more[:0] if informed is None else informed])
    aims = np.full(len(every), Aim.POSTERIOR)
    aims[len(starts) : len(starts) + len(more)][: count // 2 if state.discount else 0] = Aim.SUMMIT
    optima, counted = search(explorer, every, aim=aims), state.search.starts + len(starts) + len(more)
    found = explorer.state.search
    assert found.ends is not None
    explorer.state = replace(explorer.state, search=replace(found, starts=counted, ends=found.ends[:counted]))
    return optima


def learn_from(explorer: Explorer, climbs: Sequence[Optima]) -> float:
    """Refit after these climbs. Returns the share of the mass that had been lacked, if one vouches for it."""
    earlier = explorer.emulated
    explorer.refit(thorough=True)
    state, emulated = explorer.state, explorer.emulated
    if not (earlier and emulated and state.sample):
        return 1.0
    least = [np.maximum(earlier(c.points).proposal + UNDERWEIGHT, state.assessment.floor) for c in climbs]
    if not any((c.log_likelihood > bar).any() for c, bar in zip(climbs, least, strict=True)):
        return 0.0
    return lacked(earlier, emulated, state.sample.particles.points, np.inf)
