"""The likelihood of outputs that lie in a few directions, as an emulator's do."""

from covey.problem.likelihoods.restricted import Subspace

__all__ = ["Subspace"]
