"""The former home of `Noise`."""

from covey.problem.likelihoods import Noise as Term

__all__ = ["Term"]
