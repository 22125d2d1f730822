"""Which of a result's answers its checks and predictions rest on."""

import numpy as np

from covey.assess.view import PosteriorView
from covey.methods.mcmc.diagnostics import Diagnostics, diagnose, tabulate
from covey.store.content import Contents
from covey.store.layout import MIXED, drawn_by

FEWEST_DRAWS = 40  # of all chains, to say anything about the posterior


def diagnostics_of(contents: Contents) -> Diagnostics | None:
    state = contents.checkpoint.mcmc
    if state and state.done and state.diagnostics and drawn_by(contents.checkpoint) == "mcmc":
        return state.diagnostics
    return tabulate([diagnose(column) for column in contents.draws[:-1]]) if contents.draws.size else None


def view_of(contents: Contents, diagnostics: Diagnostics | None) -> PosteriorView | None:
    """The draws if they have mixed, or else the best Gaussian."""
    checkpoint, problem, seed = contents.checkpoint, contents.study.problem, contents.study.seed
    checks, gaussians, method = checkpoint.checks, checkpoint.gaussians, drawn_by(checkpoint)

    def faults(name: str) -> tuple[bool, ...]:
        poor, gaussian = name in checks and checks[name].verdict != "good", gaussians[name]
        return bool(gaussian.doubts), bool(np.isnan(gaussian.covariance).any()), poor, name != "sqp"

    usable = [name for name, gaussian in gaussians.items() if np.isfinite(gaussian.outputs).all()]
    best = min(usable, key=faults, default="")
    gaussian, chains = gaussians.get(best), contents.draws[:-1]
    marked = (checkpoint.states.get(method) or checkpoint.samples).marked
    drawn = marked is not None and diagnostics and chains[0].size >= FEWEST_DRAWS
    if drawn and diagnostics and (diagnostics.worst_rhat < MIXED or not gaussian or gaussian.doubts):
        assert marked is not None
        marked = marked.reshape(-1, marked.shape[-1])
        return PosteriorView(problem, method, seed, gaussian, chains, marked, diagnostics.least_ess)
    return PosteriorView(problem, best, seed, gaussian) if gaussian else None
