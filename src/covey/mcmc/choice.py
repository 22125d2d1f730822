"""Which proposal to try next, and when to stop trying, from efficiencies counted in model runs."""

from covey.problem.arrays import record
from covey.problem.posterior import Problem

# Ways to make a proposal. "rehearsed" is a transport map fitted to a surrogate's draws.
LAPLACE, TRANSPORT, REHEARSED, SURROGATE, METROPOLIS = (
    "laplace",
    "transport",
    "rehearsed",
    "surrogate",
    "metropolis",
)

SURROGATE_COST = 10.0  # of a proposal from a surrogate, in runs of a vectorized model
BEST = 0.7  # the efficiency that a new proposal is hoped to reach, at most
GAINS = (2.5, 1.6, 1.25, 1.0)  # hoped of another try, by how many tries in a row have gained nothing
PROGRESS = 1.25  # the gain that counts as one
MOST_TRIES = 24


@record
class Form:
    """How one way has done, in effective draws for each run."""

    latest: float
    best: float
    tries: int = 1
    stale: int = 0

    def hope(self) -> float:
        """The first few tries may be far from the posterior, and say little of the later ones."""
        gain = GAINS[min(self.stale, len(GAINS) - 1)]
        return min(BEST, max(self.latest * gain, BEST * 0.4**self.tries if self.tries < 6 else 0.0))


def tried(form: Form | None, efficiency: float) -> Form:
    if form is None:
        return Form(efficiency, efficiency)
    stale = 0 if efficiency > PROGRESS * form.best else form.stale + 1
    return Form(efficiency, max(form.best, efficiency), form.tries + 1, stale)


def revised(form: Form, efficiency: float) -> Form:
    """With more runs of the same try. A sharp fall means that there is something new to learn from."""
    if efficiency < 0.5 * form.latest:
        return Form(efficiency, efficiency, form.tries, 0)
    return Form(efficiency, form.best, form.tries, form.stale)


def cost(problem: Problem, way: str) -> float:
    return SURROGATE_COST if way == SURROGATE and problem.vectorized else 1.0


def ways(problem: Problem, sampler: str, surrogates: bool) -> tuple[str, ...]:
    """Those that are open, in order of preference."""
    if not surrogates:
        return (TRANSPORT,)
    if sampler == SURROGATE:
        return (SURROGATE,)
    if sampler == TRANSPORT:
        return (TRANSPORT, REHEARSED) if problem.vectorized else (REHEARSED, TRANSPORT)
    return (TRANSPORT, SURROGATE) if problem.vectorized else (SURROGATE, TRANSPORT)


def promising(problem: Problem, forms: dict[str, Form], options: tuple[str, ...]) -> tuple[str, float]:
    """The way with the least hoped cost for an effective draw, and that cost."""

    def price(way: str) -> float:
        hope = forms[way].hope() if way in forms else BEST * 0.6 ** options.index(way)
        return cost(problem, way) / max(hope, 1e-9)

    way = min(options, key=price)
    return way, price(way)


def walking_efficiency(problem: Problem) -> float:
    """Below this, local steps do better than independent ones, whose rare large weights also mislead."""
    return 0.01 if problem.vectorized else max(0.01, 0.15 / problem.parameters.size)
