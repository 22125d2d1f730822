"""The former home of `softplus`."""

from covey.problem.priors.scales import softplus

__all__ = ["softplus"]
