"""Which proposal to try next, and when to stop trying, from efficiencies counted in model runs."""

from covey.methods.mcmc.state import Settings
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

PLAIN = "plain"  # Laplace's approximation again, to keep, where nothing fitted comes near it

SURROGATE_COST = 4.0  # of a proposal from a surrogate, in runs of a vectorized model
BEST = 0.7  # the efficiency that a new proposal is hoped to reach, at most
GAINS = (2.5, 1.6, 1.25, 1.0)  # hoped of another try, by how many tries in a row have gained nothing
PROGRESS = 1.25  # the gain that counts as one
MOST_TRIES = 24
MOST_WINDOWS = 7
FEW_PARAMETERS = 30


@record
class Form:
    """How one way has done, in effective draws for each run."""

    latest: float
    best: float
    tries: int = 1
    stale: int = 0

    def hope(self, outlook: float) -> float:
        """The first few tries may be far from the posterior, and say little of the later ones."""
        gain = GAINS[min(self.stale, len(GAINS) - 1)]
        return min(BEST, max(self.latest * gain, outlook * 0.3**self.tries))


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


def _hopes(problem: Problem, forms: dict[str, Form], options: tuple[str, ...]) -> dict[str, float]:
    hopes = {}
    for rank, way in enumerate(options):
        # Learning a map from weighted runs grows hard with the number of parameters.
        outlook = BEST * 0.6**rank / (1 + (way == TRANSPORT) * (problem.parameters.size / 15) ** 2)
        hopes[way] = forms[way].hope(outlook) if way in forms else outlook
    return hopes


def walking_efficiency(problem: Problem) -> float:
    """Below this, local steps do better than independent ones, whose rare large weights also mislead."""
    return 0.005 if problem.vectorized else max(0.02, 0.1 / problem.parameters.size)


def first(problem: Problem, options: tuple[str, ...]) -> str:
    hopes = _hopes(problem, {}, options)
    return min(options, key=lambda way: cost(problem, way) / hopes[way])


def better(
    problem: Problem,
    forms: dict[str, Form],
    current: str,
    options: tuple[str, ...],
    remaining: float,
    settings: Settings,
) -> str | None:
    """The way to change to, if one should reach the target for less than the `remaining` runs of this one."""
    hopes = _hopes(problem, forms, options)
    if sum(form.tries for form in forms.values()) > MOST_TRIES:
        hopes = {current: forms[current].latest}
    walking = walking_efficiency(problem)
    fitted = [form for way, form in forms.items() if way != LAPLACE]
    patience = 3 if problem.parameters.size <= FEW_PARAMETERS else 1  # a large fit that fails is dear
    if PLAIN not in forms and LAPLACE in forms and sum(form.tries for form in fitted) >= patience:
        plain = forms[LAPLACE].latest
        if (
            plain > 10 * max(walking / 2, *(form.best for form in fitted))
            and remaining > settings.target_ess / plain
        ):
            return PLAIN
    if settings.sampler == "auto" and max(*hopes.values(), forms[current].latest) < walking:
        return METROPOLIS if remaining > settings.target_ess / walking else None
    prices = {way: cost(problem, way) / max(hope, 1e-9) for way, hope in hopes.items()}
    way = min(prices, key=lambda option: prices[option])
    return way if 1.15 * settings.target_ess * prices[way] < cost(problem, current) * remaining else None


def walk_again(problem: Problem, form: Form, runs: int, target_ess: int) -> bool:
    """Local steps are tuned in windows that double, until one is well on the way to the target."""
    window = 200 * (problem.parameters.size + 4) * 2**form.tries
    return (
        runs >= window
        and form.tries < MOST_WINDOWS
        and (form.tries == 1 or form.latest * runs < target_ess / 4)
    )
