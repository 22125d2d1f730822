"""One step of whichever sampler the job names."""

from covey.methods.mcmc import adaptive, metropolis
from covey.methods.mcmc.starts import begin
from covey.methods.mcmc.state import Sampling, State


def step(sampling: Sampling, state: State | None) -> State:
    if state is None:
        return begin(sampling)
    if sampling.settings.sampler == "metropolis":
        return metropolis.step(sampling, state)
    return adaptive.step(sampling, state)
