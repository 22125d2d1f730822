"""How observations scatter about a model's outputs. Each form is a subclass of `Term`."""

from covey.problem.likelihoods.by_member import ByMember
from covey.problem.likelihoods.custom import Custom
from covey.problem.likelihoods.discrepancy import Discrepancy
from covey.problem.likelihoods.noise import Noise
from covey.problem.likelihoods.term import Term

__all__ = ["ByMember", "Custom", "Discrepancy", "Noise", "Term"]
