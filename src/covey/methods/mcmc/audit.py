"""A search for mass that the proposal reaches too seldom for the chains to have noticed."""

from dataclasses import replace

import numpy as np

from covey.methods.mcmc import schedule
from covey.methods.mcmc.adaptation import Adaptation, packed
from covey.methods.mcmc.blocks import Block, Leg
from covey.methods.mcmc.mixture import Mixture, Region
from covey.methods.mcmc.proposal import Proposal
from covey.methods.mcmc.state import Sampling, State
from covey.methods.mcmc.trials import Sample, Tally, Trial, pooled
from covey.methods.mcmc.weights import normalised, possible
from covey.problem.seams import Evaluator, stream

DEFENDED = 0.75
FRONTIER = 6  # points
SLOW_RUNS, CHEAP_RUNS = 150, 8000  # from the defence, before the draws are believed
PARETO_LIMIT = 0.7
HARMLESS_SHARE = 0.003  # of all the weight: if no one point has more, the tail's shape does not matter
NEGLECTED_MASS = 0.005


def _with_frontier(trial: Trial) -> Mixture:
    """The mixture, with half of it moved to the heaviest points, which mark where a fit stops too soon."""
    mixture, sample = trial.proposal.mixture, trial.sample
    if not len(points := sample.points[np.argsort(-sample.log_weights, kind="stable")[:FRONTIER]]):
        return mixture
    regions = []
    for point, index in zip(points, mixture.log_regions(points).argmax(axis=0), strict=True):
        coordinates, outline = mixture.regions[index].coordinates, mixture.regions[index].outline
        outline = replace(outline, mean=coordinates.to_free(point))
        regions.append(Region(coordinates, outline, (outline,), np.ones(1)))
    shares = np.append(mixture.shares, np.full(len(points), 1 / len(points))) / 2
    return replace(
        mixture, regions=(*mixture.regions, *regions), shares=shares, basins=np.arange(len(shares))
    )


def audited(sampling: Sampling, state: State) -> Adaptation:
    """With a trial of the defence alone, unless the chains have already drawn enough from it."""
    inner: Adaptation = state.inner
    assert inner.trial
    problem, settings = sampling.problem, sampling.settings
    runs = SLOW_RUNS
    if problem.vectorized:
        runs = max(runs, min(CHEAP_RUNS, schedule.BLOCK_OUTPUTS // 10 // problem.observations))
    runs = min(runs - int(inner.proposal.defended * inner.trial.tally.count), schedule.runs_left(sampling))
    if inner.audited or runs < settings.chains:
        return inner
    proposal, lessons = (
        packed(Proposal(_with_frontier(inner.trial), DEFENDED)),
        schedule.lessons(sampling, inner),
    )
    none = np.zeros(0, np.intp)
    block = Block(
        problem, proposal, inner.sketcher, runs // settings.chains, 1, none, -(-lessons // settings.chains)
    )

    def task(evaluate: Evaluator, index: int) -> Leg:
        return block.run(evaluate, state.chains[index], stream(settings.seed, "audit", index, state.round))

    legs = sampling.ensemble.map(task, range(settings.chains))
    trial = Trial(
        proposal, Tally.join([leg.tally for leg in legs]), Sample.join([leg.sample for leg in legs])
    )
    return replace(inner, audited=True, earlier=(*inner.earlier, packed(trial)))


def shortfalls(sampling: Sampling, inner: Adaptation) -> tuple[list[str], float]:
    """What the weights show to be wrong, and the efficiency that they suggest.

    The tune-in's runs count too, so that a heavy point is not forgotten by tuning again.
    """
    assert inner.trial
    tally, parameters, target = inner.trial.tally, sampling.problem.parameters, sampling.settings.target_ess
    if tally.largest_share > HARMLESS_SHARE and (shape := tally.pareto_k) > PARETO_LIMIT:
        return [
            f"the proposal seldom reaches part of the posterior (Pareto k is {shape:.2f})"
        ], tally.efficiency
    if tally.effective < 0.5 * target:
        return [
            f"the weights of the proposals are worth only {tally.effective:,.0f} points"
        ], tally.efficiency
    sample = pooled(parameters, (*inner.earlier, inner.trial))
    masses = normalised(sample.log_weights)
    # How many times too seldom the proposal reaches each point.
    log_lack = possible(sample.lp - inner.proposal.place(parameters, sample.points).heights)
    lack = np.exp(np.minimum(log_lack - tally.total + np.log(tally.count), 30))
    neglected = float(masses[lack > max(30, tally.count / 200)].sum())
    if neglected > NEGLECTED_MASS + 2 / target:
        return [f"the proposal seldom reaches {neglected:.1%} of the posterior"], 1 / float(masses @ lack)
    return [], tally.efficiency
