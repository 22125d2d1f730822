"""Priors: families, their truncation, and what ties parameters together."""

from covey.problem.priors.families import FAMILIES, LOG_ROOT_TWO_PI, student_log_density
from covey.problem.priors.prior import Prior

__all__ = ["FAMILIES", "LOG_ROOT_TWO_PI", "Prior", "student_log_density"]
