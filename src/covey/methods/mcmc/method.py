"""MCMC in the list of methods. Its draws outgrow a checkpoint, so the runner drives it apart."""

from covey.methods.mcmc.state import Settings
from covey.methods.protocol import Method
from covey.problem.posterior import Problem


def _runs(problem: Problem, settings: Settings) -> tuple[int, int]:
    if settings.plan:
        return (settings.plan.steps * settings.chains,) * 2
    if settings.sampler == "metropolis":
        usual = 7 * problem.parameters.size * settings.target_ess
    else:
        usual = 300 + 100 * int(problem.modelled.sum()) + 3 * settings.target_ess // 2
    return usual // 2, 4 * usual + 200_000 * problem.vectorized


MCMC = Method("mcmc", "MCMC", None, _runs)
