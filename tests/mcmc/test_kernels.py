"""Each kernel must leave the posterior invariant, however poor its proposal."""

from dataclasses import replace

import numpy as np
import pytest
from mcmc.posteriors import job_of, normal
from support import mcse, sample

from covey.methods.mcmc.blocks import Block
from covey.methods.mcmc.local import LocalBlock
from covey.methods.mcmc.proposal import Proposal
from covey.methods.mcmc.weights import clipped, effective_count, rotate, tail_index

NO_MARKS = np.zeros(0, np.intp)
TIMES, DATA = np.array([0.5, 1.0, 2.0, 4.0]), np.array([0.9, 1.2, 1.9, 1.8])


def statistics(size, rate, noise):
    return [size, np.log(rate), noise, (size - 2) ** 2, np.log(rate) ** 2]


@pytest.fixture(scope="module")
def exact():
    axes = np.linspace(-1, 6, 141), np.geomspace(0.01, 40, 200), np.linspace(0.1005, 0.5995, 60)
    size, rate, noise = np.meshgrid(*axes, indexing="ij")
    squares = sum((y - size * -np.expm1(-rate * t)) ** 2 for t, y in zip(TIMES, DATA, strict=True))
    mass = np.exp(-0.5 * (squares / noise**2 + (size - 2) ** 2 + np.log(rate) ** 2)) / noise**4
    mass *= np.where((noise == axes[2][0]) | (noise == axes[2][-1]), 0.56, 1.0)
    return [np.average(values, weights=mass) for values in statistics(size, rate, noise)]


@pytest.fixture(scope="module")
def tuned():
    parameters = {
        "size": normal(2.0, 1.0),
        "rate": {"prior": "lognormal", "mu": 0.0, "sigma": 1.0},
        "noise": {"prior": "uniform", "lower": 0.1, "upper": 0.6},
    }

    def model(theta, x):
        return theta["size"] * -np.expm1(-theta["rate"] * x["t"])

    return sample(job_of(parameters, model, {"t": TIMES, "y": DATA}, {"sd": "noise"}, sampler="surrogate"))


def spoiled(proposal, guided):
    """Off centre and too narrow, with a wrong surrogate whose sampler hardly moves."""
    region = proposal.mixture.regions[0]
    outline = region.outline
    outline = replace(outline, mean=outline.mean + 0.5 * outline.root[:, 0], root=0.8 * outline.root)
    region = replace(region, outline=outline, parts=(outline,), shares=np.ones(1))
    mixture = replace(proposal.mixture, regions=(region,), shares=np.ones(1), basins=np.zeros(1, np.intp))
    if not guided:
        return Proposal(mixture, 0.2)
    guide = proposal.guides[0]
    coefficients = 1.3 * guide.surrogate.coefficients
    coefficients[0, 0] += 0.15
    guide = replace(guide, surrogate=replace(guide.surrogate, coefficients=coefficients), duration=guide.step)
    return Proposal(mixture, 0.2, (guide,), memory=1e-3)


def errors(tuned, exact, block, repeats):
    """Of each statistic's mean, in standard errors."""

    def walk(evaluate):
        chain, rng, draws = tuned.state.chains[0], np.random.default_rng(1), []
        for _ in range(repeats):
            leg = block.run(evaluate, chain, rng)
            chain = leg.chain
            draws.append(leg.segment.draws)
        return np.array(draws)

    draws = tuned.sampling.ensemble.once(walk)
    means = [values.mean(axis=1)[None] for values in statistics(*np.moveaxis(draws, -1, 0))]
    return np.array([abs(each.mean() - truth) / mcse(each) for each, truth in zip(means, exact, strict=True)])


def batches(tuned, guided):
    inner = tuned.state.inner
    return Block(tuned.sampling.problem, spoiled(inner.proposal, guided), inner.sketcher, 12, 2, NO_MARKS, 1)


@pytest.mark.parametrize("guided", [False, True], ids=["transport", "surrogate"])
def test_a_poor_proposal_is_still_exact(tuned, exact, guided):
    assert errors(tuned, exact, batches(tuned, guided), 400).max() < 4


@pytest.mark.parametrize("guided", [False, True], ids=["cranks", "flights"])
def test_local_steps_are_exact(tuned, exact, guided):
    proposal = spoiled(tuned.state.inner.proposal, guided)
    block = LocalBlock(tuned.sampling.problem, proposal, 50, 1, NO_MARKS, 1, np.array([0.6, 1.0]), False)
    assert errors(tuned, exact, block, 60 if guided else 200).max() < 4


def test_a_point_that_rounds_onto_a_bound_is_never_accepted(tuned):
    point, problem = tuned.state.chains[0].point, tuned.sampling.problem
    with np.errstate(all="ignore"):
        placed = tuned.state.inner.proposal.place(problem.parameters, np.array([point, [*point[:2], 0.6]]))
    assert np.isfinite(placed.heights).tolist() == [True, False]


def test_the_check_fails_if_the_surrogate_is_believed(tuned, exact, monkeypatch):
    def unweighted(rng, log_weights, draws):
        return rotate(rng, np.where(np.isfinite(log_weights), 0.0, -np.inf), draws)

    monkeypatch.setattr("covey.methods.mcmc.blocks.rotate", unweighted)
    assert errors(tuned, exact, batches(tuned, guided=True), 200).max() > 6


def test_every_draw_of_a_rotation_follows_the_weights():
    weights, rng = np.array([0.5, 0.05, 0.0, 0.3, 0.15]), np.random.default_rng(0)
    with np.errstate(divide="ignore"):
        logs = np.log(weights)
    rows = []
    for here in rng.choice(5, 20_000, p=weights):
        chosen, end = rotate(rng, np.roll(logs, -here), 3)
        rows.append((np.append(chosen, end) + here) % 5)
    for column in np.transpose(rows):
        assert np.bincount(column, minlength=5) / len(rows) == pytest.approx(weights, abs=0.015)


def test_a_chain_stays_put_if_every_run_failed():
    chosen, end = rotate(np.random.default_rng(0), np.array([-3.0, -np.inf, -np.inf]), 2)
    assert chosen.tolist() == [0, 0] and end == 0


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_the_pareto_shape_is_recovered(shape):
    weights = np.random.default_rng(0).random(100_000) ** -shape
    assert tail_index(np.sort(weights)[-2000:]) == pytest.approx(shape, abs=0.1)


def test_clipping_levels_only_as_far_as_it_must():
    logs = np.random.default_rng(0).normal(0, 4, 1000)
    assert 50 <= effective_count(clipped(logs, 50)) < 100
    assert clipped(logs / 40, 50) == pytest.approx(np.exp(logs / 40) / np.exp(logs / 40).sum())
