"""The summits that climbs have reached, told apart and weighed by Laplace's method."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from covey.methods.laplace.climb import Stop, Summit
from covey.methods.laplace.site import Site
from covey.methods.mcmc.coordinates import Coordinates
from covey.methods.mcmc.ladder import Ladder, ladders
from covey.methods.mcmc.mixture import Region
from covey.methods.mcmc.pooling import principal
from covey.methods.mcmc.state import Chain
from covey.methods.mcmc.transport import Transport, lightest_df
from covey.problem.arrays import Array, Matrix, Vector, record
from covey.problem.parameters import Parameters
from covey.problem.posterior import Problem

MOST_MODES = 48
NEGLIGIBLE = 11.0  # in log mass, below the greatest; wide, since Laplace's estimate can be far out
SAME = 2.0  # sds within which two summits are one


@record
class Mode:
    point: Vector
    lp: float
    root: Matrix  # of the covariance
    ladders: tuple[Ladder, ...] = ()
    hits: int = 1  # climbs and scouts that ended here
    covered: bool = False  # by a region of the proposal

    @staticmethod
    def at(problem: Problem, summit: Summit) -> "Mode":
        mode = Mode(
            summit.point, summit.lp, principal(_precision(problem, summit)), tuple(ladders(problem, summit))
        )
        for ladder in mode.ladders:
            bottom = ladder.log_level(np.array(0.002))
            if summit.reason == Stop.CLIMBING or np.log(summit.point[ladder.index]) < bottom:
                # The summit is down a funnel's neck, so the middle of the funnel stands for it.
                point, root = ladder.middle()
                point = point.clip(problem.parameters.lower, problem.parameters.upper)
                lp = float(
                    problem.log_posterior(point, summit.outputs + summit.jacobian @ (point - summit.point))
                )
                if lp > -np.inf:
                    return replace(mode, point=point, lp=lp, root=root)
        return mode

    @staticmethod
    def vague(problem: Problem, chain: Chain) -> "Mode":
        """For when no climb could begin."""
        return Mode(chain.point, chain.lp, np.diag(0.1 * problem.parameters.typical))

    @cached_property
    def gaussian(self) -> Transport:
        return Transport(self.point, self.root, lightest_df(len(self.point)))

    @property
    def log_mass(self) -> float:
        return self.lp + self.gaussian.log_volume

    def distance(self, points: Array) -> Array:
        """In this mode's sds."""
        return np.asarray(np.linalg.norm(self.gaussian.whiten(points), axis=0))

    def region(self, parameters: Parameters) -> Region:
        """Soft bounds half an sd deep, which leave a Gaussian clear of them as it is."""
        coordinates = Coordinates.of(parameters, 0.5 * np.linalg.norm(self.root, axis=1))
        return Region(coordinates, self.gaussian, (self.gaussian,), np.ones(1))


def _precision(problem: Problem, summit: Summit) -> Matrix:
    """Bounds confine as curvature does: a pair, or one that the slope presses on."""
    parameters, point, site = problem.parameters, summit.point, Site(problem, summit.point, summit.outputs)
    gradient = site.gradient(summit.jacobian)
    room = np.where(gradient < 0, point - parameters.lower, parameters.upper - point)
    pressed = (room * abs(gradient) < 1) & (abs(gradient) >= 0.01 * summit.precision.diagonal() * room)
    extra = np.where(pressed, gradient**2, 0) + 12 / (parameters.upper - parameters.lower) ** 2
    precision = summit.precision + np.diag(extra + (3 * parameters.scale) ** -2.0)
    sound = np.isfinite(precision.sum(axis=0)) & (precision.diagonal() > 1e-300)
    return np.where(sound & sound[:, None], precision, np.diag(site.sizes.clip(1e-100, 1e100) ** -2.0))


def merged(known: Iterable[Mode], found: Iterable[Mode]) -> list[Mode]:
    """The known modes in their order, with their hits brought up to date, and then the new ones."""
    modes = list(known)
    for mode in sorted(found, key=lambda mode: -mode.lp):
        for index, other in enumerate(modes):
            if max(other.distance(mode.point), mode.distance(other.point)) < SAME:
                modes[index] = replace(other, hits=other.hits + mode.hits)
                break
        else:
            modes.append(mode)
    return modes


def weighty(modes: list[Mode], margin: float = NEGLIGIBLE) -> list[Mode]:
    """Those that may hold real mass, the heaviest first. The highest is among them, however narrow."""
    ranked = sorted(modes, key=lambda mode: -mode.log_mass)
    highest = max(modes, key=lambda mode: mode.lp)
    return [mode for mode in ranked if mode.log_mass > ranked[0].log_mass - margin or mode is highest]
