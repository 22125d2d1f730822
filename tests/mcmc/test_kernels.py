"""Each kernel must leave the posterior invariant, however poor its proposal."""

from dataclasses import replace

import numpy as np
import pytest
from mcmc.posteriors import job_of, skewed_job, skewed_mass
from support import ensemble_of, mcse, sample

from covey.methods.emulator.likelihood import EmulatedLikelihood
from covey.methods.mcmc import collection
from covey.methods.population import moves, tempering
from covey.methods.population.mixture import fit_mixture, patched
from covey.methods.population.moves import Folds, Kernel, Mover, Particles, Target
from covey.methods.population.tempering import equilibrate, log_evidence
from covey.methods.population.weights import rotate

NO_MARKS = np.zeros(0, np.intp)


def statistics(size, rate, noise):
    return [size, np.log(rate), noise, (size - 2) ** 2, np.log(rate) ** 2]


@pytest.fixture(scope="module")
def exact():
    grid, mass, _ = skewed_mass()
    return [np.average(values, weights=mass) for values in statistics(*grid)]


@pytest.fixture(scope="module")
def tuned():
    return sample(skewed_job(sampler="surrogate"))


@pytest.fixture(scope="module")
def target(tuned):
    """The real posterior, with the emulator's gradient."""
    problem, state = tuned.sampling.problem, tuned.state.inner.exploration
    emulated = EmulatedLikelihood(problem, state.training, state.emulator)
    model = skewed_job().simulators[0]

    def log_likelihood(points):
        theta = {"size": points[:, :1], "rate": points[:, 1:2]}
        return problem.log_likelihood(points, model.model(theta, model.table.columns))

    return Target(problem.parameters, log_likelihood, emulated.gradient)


def spoiled(mixture):
    """Off centre and too narrow."""
    return replace(mixture, means=mixture.means + 0.5 * mixture.roots[:, :, 0], roots=0.8 * mixture.roots)


def drift(tuned, target, exact, move, normal=False, folded=False):
    """Of each statistic's mean over independent particles, in standard errors."""
    rng, points = np.random.default_rng(1), np.tile(tuned.draws.reshape(-1, 3)[:1000], (3, 1))
    z = target.scale(normal).place(points)
    mixtures = spoiled(fit_mixture(z[:500])), fit_mixture(z[500:1000], None, 1)
    folds = Folds(mixtures, np.arange(len(z)) % 2 == 0) if folded else None
    kernel, particles = (
        Kernel(mixtures[0], normal, step=0.7, leap=0.5),
        Particles(points, target.log_likelihood(points)),
    )
    walk = Mover(target, kernel, particles, folds)
    with np.errstate(all="ignore"):
        rates = [getattr(walk, move)(rng) for _ in range(12 if move == "hamiltonian" else 40)]
    assert np.mean(rates) > 0.2
    found = statistics(*walk.points.T)
    return max(
        abs(each.mean() - truth) / each.std() * len(z) ** 0.5
        for each, truth in zip(found, exact, strict=True)
    )


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize(
    ("move", "normal"),
    [("independence", False), ("independence", True), ("pcn", False), ("pcn", True), ("hamiltonian", False)],
)
def test_moves_keep_the_posterior(tuned, target, exact, move, normal, folded):
    assert drift(tuned, target, exact, move, normal, folded) < 4


@pytest.mark.parametrize("move", ["independence", "pcn"])
def test_the_check_fails_if_the_proposal_density_is_left_out(tuned, target, exact, move, monkeypatch):
    offer = Mover._offer
    monkeypatch.setattr(moves.Mover, "_offer", lambda self, rng, z, _: offer(self, rng, z, lambda *_: 0))
    assert drift(tuned, target, exact, move) > 6


@pytest.mark.parametrize("weighted", [True, False])
def test_multiple_proposals_keep_the_posterior_only_by_their_weights(
    tuned, target, exact, weighted, monkeypatch
):
    if not weighted:
        monkeypatch.setattr(
            moves, "rotate", lambda rng, logs, draws: rotate(rng, np.minimum(logs + 30, 0), draws)
        )
    rng, points = np.random.default_rng(1), tuned.draws.reshape(-1, 3)[:1000]
    kernel = Kernel(spoiled(fit_mixture(target.scale(False).place(points))), False)
    particles = Particles(points, target.log_likelihood(points))
    with np.errstate(all="ignore"):
        for _ in range(5):
            states, particles = moves.jumps(target, kernel, particles, 8, rng)
    assert states.log_likelihood == pytest.approx(target.log_likelihood(states.points))
    means = [values.reshape(1000, 8).mean(axis=1) for values in statistics(*states.points.T)]
    worst = max(
        abs(each.mean() - truth) / each.std() * 1000**0.5 for each, truth in zip(means, exact, strict=True)
    )
    assert worst < 4 if weighted else worst > 6


@pytest.mark.parametrize("start", [0.0, 9.0])
def test_particles_that_are_still_drifting_do_not_count_as_mixed(start, monkeypatch):
    """With one fit of the kernels, particles bunched far out forget their places long before they arrive."""
    monkeypatch.setattr(tempering, "MOST_ROUNDS", 1)
    monkeypatch.setattr(tempering, "ATTEMPTS", 1)
    parameters = job_of(
        {"p": {"prior": "normal", "mean": 0.0, "sd": 1.0, "size": 2}},
        lambda p, x: p["p"],
        {"y": [0, 0]},
        {"sd": 1},
    ).parameters
    rng, prior = np.random.default_rng(0), Target(parameters, lambda points: np.zeros(len(points)))
    points = start + rng.normal(size=(1500, 2)) * (0.2 if start else 1)
    with np.errstate(all="ignore"):
        population = equilibrate(prior, Particles(points, np.zeros(1500)), rng, 60, None)
    assert population.correlation == 1 if start else population.correlation < tempering.MIXED


def test_the_evidence_is_that_of_quadrature(tuned, target):
    rng, points = np.random.default_rng(0), tuned.draws.reshape(-1, 3)
    with np.errstate(all="ignore"):
        population = equilibrate(target, Particles(points, target.log_likelihood(points)), rng, 20, None)
        bridged = log_evidence(target, population, rng)
    for estimate, error in (bridged, (tuned.state.log_evidence, tuned.state.log_evidence_error)):
        assert abs(estimate - skewed_mass()[2]) < 4 * error + 0.005 and error < 0.03


def test_a_patch_covers_what_a_fit_left_out():
    z = np.random.default_rng(0).normal(size=(400, 2))
    z[:6] = 0.1 * z[:6] + 9
    narrow = fit_mixture(z[6:])
    assert (patched(narrow, z, np.zeros(400)).log_density(z[:6]) > narrow.log_density(z[:6]) + 5).all()


def errors_of_blocks(tuned, exact):
    """Chains that move among the particles of an emulator whose outputs are a noise sd out."""
    problem, state, rng = tuned.sampling.problem, tuned.state.inner.exploration, np.random.default_rng(1)
    whitening = replace(
        state.emulator.whitening, origin=state.emulator.whitening.origin + 0.15 / state.training.unit
    )
    emulated = EmulatedLikelihood(problem, state.training, replace(state.emulator, whitening=whitening))

    def walk(evaluate):
        wrong, points, chain, draws = emulated.target(), tuned.draws.reshape(-1, 3), None, []
        population = equilibrate(wrong, Particles(points, wrong.log_likelihood(points)), rng, 20, None)
        proposed, own = collection.candidates(wrong, population, population.particles, 6000, 0, rng)
        for rows in np.split(rng.permutation(6000), 300):
            block = collection.surrogate_block(
                emulated, evaluate, chain, proposed[rows], own, NO_MARKS, rng, 1
            )
            chain = block.chain
            draws.append(block.segment.draws)
        return np.array(draws)

    draws = ensemble_of(skewed_job()).once(walk)
    means = [values.mean(axis=1)[None] for values in statistics(*np.moveaxis(draws, -1, 0))]
    return max(abs(each.mean() - truth) / mcse(each) for each, truth in zip(means, exact, strict=True))


def test_a_wrong_emulator_is_still_exact(tuned, exact):
    assert errors_of_blocks(tuned, exact) < 4


def test_the_check_fails_if_the_emulator_is_believed(tuned, exact, monkeypatch):
    def unweighted(rng, log_weights, draws):
        return rotate(rng, np.where(np.isfinite(log_weights), 0.0, -np.inf), draws)

    monkeypatch.setattr(collection, "rotate", unweighted)
    assert errors_of_blocks(tuned, exact) > 6


def test_a_point_that_rounds_onto_a_bound_is_impossible(target):
    z = np.array([[0.0, 0.0, 0.0], [0.0, 0.0, 30.0]])
    with np.errstate(all="ignore"):
        for normal in (False, True):
            assert np.isfinite(target.scale(normal).locate(z)[1]).tolist() == [True, False]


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
