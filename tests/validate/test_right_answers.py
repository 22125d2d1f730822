"""Both samplers, on every posterior with a known answer."""

import pytest
import support
from mcmc import large, posteriors
from mcmc.answers import faults, summary

pytestmark = pytest.mark.validate
CASES = [
    "boxbod", "boxbod_plateau", "conduction20", "davis_copper", "davis_synthetic", "eight_schools", "kidiq",
    "kilpisjarvi", "lotka_volterra", "quadratic20", "trinity", "trinity_paper", "trinity_printed",
    "two_modes", "two_modes_faint",
]  # fmt: skip
BOTH = pytest.mark.parametrize("vectorized", [False, True], ids=["surrogate", "transport"])


def check(job, answer, seeds):
    found = {}
    for seed in seeds:
        run = support.sample(job, seed)
        assert run.state.diagnostics.least_ess >= 2000 or run.state.doubts
        if wrong := [*run.state.doubts, *faults(run.draws, job.parameters.labels, answer)]:
            found[seed] = wrong
    assert not found


@BOTH
@pytest.mark.parametrize("name", CASES)
def test_reference_cases(name, vectorized):
    job = support.case(
        name, {"mcmc.target_ess": 2000, "mcmc.sampler": "transport" if vectorized else "auto"}, vectorized
    )
    check(job, support.reference(name)["parameters"], range(1, 11))


@BOTH
@pytest.mark.parametrize("name", posteriors.POSTERIORS)
def test_awkward_posteriors(name, vectorized):
    check(*posteriors.build(name, vectorized, target_ess=2000), range(1, 4))


def test_two_samplers_agree_on_a_hundred_parameters():
    other = support.sample(large.conduction(100, 100, True, sampler="transport", target_ess=4000))
    job = large.conduction(100, 100, target_ess=2000)
    answer = {label: summary(other.draws[..., j].ravel()) for j, label in enumerate(job.parameters.labels)}
    assert not other.state.doubts
    check(job, answer, [1])
