"""The climbs, and the runs that test a proposal for mass that it lacks. All data are synthetic."""

from dataclasses import replace

import numpy as np
import pytest
import support
from mcmc.posteriors import job_of, normal
from scipy import special

import covey
from covey.methods.emulator import witness
from covey.methods.emulator.exploration import begin
from covey.methods.emulator.explorer import Explorer
from covey.methods.emulator.likelihood import Emulation
from covey.methods.emulator.multistart import Aim, Optima
from covey.methods.emulator.overlooked import invented, overlooked
from covey.methods.emulator.search import Search, noted, prior_design

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def exploring(job, task, state=None):
    def begun(evaluate):
        problem = job.problem
        return task(Explorer(problem, state or begin(problem), evaluate, np.random.default_rng(1), 1e6))

    return support.ensemble_of(job).once(begun)


def ordered_job():
    """The data put a at 7 and b at 3, so the posterior lies against the constraint, at a = b = 5."""
    flat = {"prior": "uniform", "lower": 0.0, "upper": 10.0}
    experiment = {
        "data": {"y": [7.0, 3.0]},
        "model": lambda theta, x: np.array([theta["a"], theta["b"]]),
        "observe": {"y": {"sd": 0.1}},
    }
    return covey.Job(parameters={"a": flat, "b": flat}, constraints=["a < b"], experiments={"e": experiment})


@pytest.mark.parametrize("aim", [Aim.POSTERIOR, Aim.SUMMIT])
def test_climbs_slide_along_a_constraint(aim):
    def task(explorer):
        starts = prior_design(explorer.problem.parameters, explorer.rng, 12)
        return witness.search(explorer, starts, learn=False, aim=aim).points

    assert abs(exploring(ordered_job(), task) - 5).max() < 0.3


def test_an_emulator_does_not_hope_for_a_fit_that_a_constraint_forbids():
    state, runs = support.emulate(ordered_job())
    assert not state.doubts and runs < 150
    assert state.draws.mean(axis=(0, 1)) == pytest.approx([5, 5], abs=0.015)
    assert np.diff(state.draws).mean() == pytest.approx(0.005, rel=0.1)  # exponential, at a rate of 200


def test_one_wide_approximation_does_not_hide_the_other_optima():
    parameters = job_of({"a": normal(0.0, 1.0)}, lambda p, x: p["a"], {"y": [0.0]}, {"sd": 1}).parameters
    points, roots = np.array([[0.0], [0.5], [1.0], [1.0001]]), np.array([1, 1e-3, 1e-3, 1e-3])
    found = noted(Search(), parameters, Optima(points, np.zeros(4), roots[:, None, None], points[:, None]), 0)
    assert found.modes == 3


class Cliff:
    """An emulator that knows nothing beyond an edge in the first parameter, and expects a poor fit there."""

    def __init__(self, emulated, edge):
        self._emulated, self._edge = emulated, edge

    def __call__(self, points):
        now, beyond = self._emulated(points), points[:, 0] > self._edge
        drop = np.where(beyond, 30, 0)
        return Emulation(now.plain - 10 * drop, now.expected - drop, now.cautious - drop, 1e4 * beyond)


@pytest.mark.parametrize("lacked", [0.0, 0.05, 0.2])
def test_the_mass_beyond_a_cliff_is_measured(lacked):
    job = job_of({"p": normal(0.0, 10.0, size=2)}, lambda p, x: p["p"], {"y": [0.0, 0.0]}, {"sd": 1}, False)
    state, _ = support.emulate(job)
    edge, points = special.ndtri(1 - lacked), state.draws.reshape(-1, 2)

    def task(explorer):
        vars(explorer)["emulated"], before = Cliff(explorer.emulated, edge), explorer.remaining
        found = overlooked(explorer, points[points[:, 0] < edge], state.log_evidence + np.log1p(-lacked))
        return found.share, before - explorer.remaining

    share, runs = exploring(job, task, replace(state.inner, search=Search()))
    assert share == pytest.approx(lacked, rel=0.5) and (runs > 0) == (lacked > 0)


def test_a_proposal_is_not_passed_for_want_of_runs_to_test_it():
    job = job_of({"p": normal(0.0, 10.0, size=2)}, lambda p, x: p["p"], {"y": [0.0, 0.0]}, {"sd": 1}, False)
    state, _ = support.emulate(job)
    points = state.draws.reshape(-1, 2)

    def task(explorer):
        vars(explorer)["emulated"] = Cliff(explorer.emulated, 1.0)
        explorer.limit(0)
        return overlooked(explorer, points[points[:, 0] < 1], state.log_evidence)

    assert exploring(job, task, state.inner).cut_short


@pytest.mark.parametrize("share", [0.0, 0.1])
def test_a_mode_that_a_cell_invents_is_caught(share):
    job = job_of({"p": normal(0.0, 10.0, size=2)}, lambda p, x: p["p"], {"y": [0.0, 0.0]}, {"sd": 1}, False)
    state, _ = support.emulate(job)
    points, emulator = state.draws.reshape(-1, 2).copy(), state.inner.emulator
    points[: int(share * len(points)), 0] += 15

    def task(explorer):
        honest = explorer.emulated
        vars(explorer)["emulated"] = lambda there: honest(there - [15, 0] * (there[:, :1] > 8))
        explorer.state = replace(explorer.state, emulator=replace(emulator, experts=emulator.experts * 2))
        explorer.refit = lambda thorough: None
        return invented(explorer, points, 0.015)

    found = exploring(job, task, state.inner)
    assert found.learnt == (share > 0) and found.share == pytest.approx(share, abs=0.01)
