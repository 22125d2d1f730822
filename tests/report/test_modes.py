"""Modes are found from draws alone, and a single mode of any shape is left whole."""

import numpy as np
import pytest
from scipy.signal import lfilter

from covey.assess.modes import find_modes


def chains(points):
    return points.T.reshape(points.shape[1], 4, -1)


def ring(z):
    turn = np.arctan2(z[:, 0], z[:, 1])
    return np.column_stack([np.cos(turn), np.sin(turn)]) * (1 + 0.01 * z[:, 2:3])


SINGLE = {
    "normal": lambda z: z,
    "banana": lambda z: np.column_stack([z[:, 0], z[:, 0] ** 2 + 0.01 * z[:, 1]]),
    "wave": lambda z: np.column_stack([z[:, 0], np.sin(3 * z[:, 0]) + 0.02 * z[:, 1]]),
    "funnel": lambda z: np.column_stack([3 * z[:, 0], np.exp(1.5 * z[:, :1]) * z[:, 1:]]),
    "cauchy": lambda z: z[:, :2] / z[:, 2:3],
    "lognormal": lambda z: np.exp(3 * z),
    "ring": ring,
    "spike on a plateau": lambda z: z[:, :2] * np.where(z[:, 2:3] > 0, 1, 1e-3),
}


@pytest.mark.parametrize("shape", SINGLE)
@pytest.mark.parametrize(("count", "memory"), [(400, 0.0), (4000, 0.0), (4000, 0.95)])
def test_one_mode_is_left_whole(shape, count, memory):
    for seed in range(3):
        z = np.random.default_rng(seed).standard_normal((count, 4))
        z = lfilter([(1 - memory**2) ** 0.5], [1, -memory], z, axis=0)
        assert find_modes(chains(SINGLE[shape](z))) == []


@pytest.mark.parametrize("weights", [(0.7, 0.3), (0.98, 0.02), (0.5, 0.3, 0.2)])
def test_modes_get_their_weights_means_and_sds(weights):
    rng = np.random.default_rng(1)
    centres, sds = np.array([[0, 0, 0], [12, 0, 0], [0, -20, 0]]), np.array([1.0, 0.5, 2.0])
    which = rng.choice(len(weights), 4000, p=weights)
    modes = find_modes(chains(centres[which] + sds[which, None] * rng.standard_normal((4000, 3))))
    assert len(modes) == len(weights)
    for mode, weight, centre, sd in zip(modes, weights, centres, sds, strict=False):
        assert mode.weight_error == pytest.approx((weight * (1 - weight) / 4000) ** 0.5, rel=0.3)
        assert abs(mode.weight - weight) < 4 * mode.weight_error
        assert mode.mean == pytest.approx(centre, abs=0.4 * sd)
        assert mode.sd == pytest.approx([sd] * 3, rel=0.25)


@pytest.mark.parametrize("share", [0.5, 0.2, 0.05])
def test_modes_that_no_single_parameter_shows(share):
    rng = np.random.default_rng(2)
    z = rng.standard_normal((4000, 6))
    z[:, 0] = 0.01 * (z[:, 0] + 10 * (rng.random(4000) < share))
    points = z @ np.linalg.qr(rng.standard_normal((6, 6)))[0] * 10.0 ** np.arange(6)
    assert [mode.weight for mode in find_modes(chains(points))] == pytest.approx([1 - share, share], abs=0.03)


def test_chains_that_never_moved_have_no_modes():
    assert find_modes(np.repeat(np.arange(8.0).reshape(2, 4, 1), 500, axis=2)) == []
