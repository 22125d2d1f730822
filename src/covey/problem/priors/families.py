"""One-dimensional prior families. A new one needs only an entry in FAMILIES.

These rest on scipy.special, because importing scipy.stats takes longer than a cheap calibration.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, log, pi
from typing import Any

import numpy as np
from scipy import special as sp

Formula = Callable[..., Any]  # of a value or a probability, then the family's arguments
LOG_ROOT_TWO_PI = 0.5 * log(2 * pi)


@dataclass(frozen=True)
class Family:
    arguments: tuple[str, ...]
    positive: tuple[str, ...]
    support: tuple[float, float]
    log_density: Formula
    slope: Formula  # first derivative of the log density
    curvature: Formula  # minus its second derivative
    cdf: Formula
    ppf: Formula
    sf: Formula  # 1 - cdf and its inverse, which keep their digits in a far upper tail
    isf: Formula


def student_log_density(z: Any, df: Any) -> Any:
    """The standard Student-t log density."""
    return -sp.betaln(df / 2, 0.5) - 0.5 * np.log(df) - (df + 1) / 2 * np.log1p(z * z / df)


def _with_one_df(formula: Formula) -> Formula:
    return lambda x, loc, scale: formula(x, 1.0, loc, scale)


_NORMAL = Family(
    ("mean", "sd"),
    ("sd",),
    (-inf, inf),
    lambda x, m, s: -0.5 * ((x - m) / s) ** 2 - np.log(s) - LOG_ROOT_TWO_PI,
    lambda x, m, s: (m - x) / s**2,
    lambda x, m, s: np.ones_like(x) / s**2,
    lambda x, m, s: sp.ndtr((x - m) / s),
    lambda p, m, s: m + s * sp.ndtri(p),
    lambda x, m, s: sp.ndtr((m - x) / s),
    lambda p, m, s: m - s * sp.ndtri(p),
)
_STUDENT = Family(
    ("df", "loc", "scale"),
    ("df", "scale"),
    (-inf, inf),
    lambda x, v, m, s: student_log_density((x - m) / s, v) - np.log(s),
    lambda x, v, m, s: (v + 1) * (m - x) / (v * s**2 + (x - m) ** 2),
    lambda x, v, m, s: (v + 1) * (v * s**2 - (x - m) ** 2) / (v * s**2 + (x - m) ** 2) ** 2,
    lambda x, v, m, s: sp.stdtr(v, (x - m) / s),
    lambda p, v, m, s: m + s * sp.stdtrit(v, p),
    lambda x, v, m, s: sp.stdtr(v, (m - x) / s),
    lambda p, v, m, s: m - s * sp.stdtrit(v, p),
)


def _zero(x: Any, *arguments: Any) -> Any:
    return np.zeros_like(x)


def _undefined(x: Any) -> Any:
    return np.full_like(x, np.nan, dtype=float)


FAMILIES = {
    "normal": _NORMAL,
    "student_t": _STUDENT,
    "cauchy": Family(
        ("loc", "scale"),
        ("scale",),
        (-inf, inf),
        *(
            _with_one_df(getattr(_STUDENT, name))
            for name in ("log_density", "slope", "curvature", "cdf", "ppf", "sf", "isf")
        ),
    ),
    "lognormal": Family(
        ("mu", "sigma"),
        ("sigma",),
        (0.0, inf),
        lambda x, m, s: _NORMAL.log_density(np.log(x), m, s) - np.log(x),
        lambda x, m, s: ((m - np.log(x)) / s**2 - 1) / x,
        lambda x, m, s: ((1 + m - np.log(x)) / s**2 - 1) / x**2,
        lambda x, m, s: _NORMAL.cdf(np.log(x), m, s),
        lambda p, m, s: np.exp(_NORMAL.ppf(p, m, s)),
        lambda x, m, s: _NORMAL.sf(np.log(x), m, s),
        lambda p, m, s: np.exp(_NORMAL.isf(p, m, s)),
    ),
    "uniform": Family(
        ("lower", "upper"),
        (),
        (-inf, inf),
        lambda x, a, b: np.zeros_like(x) - np.log(b - a),
        _zero,
        _zero,
        lambda x, a, b: (x - a) / (b - a),
        lambda p, a, b: a + p * (b - a),
        lambda x, a, b: (b - x) / (b - a),
        lambda p, a, b: b - p * (b - a),
    ),
    "loguniform": Family(
        ("lower", "upper"),
        ("lower", "upper"),
        (0.0, inf),
        lambda x, a, b: -np.log(x * np.log(b / a)),
        lambda x, a, b: -1 / x,
        lambda x, a, b: -1 / x**2,
        lambda x, a, b: np.log(x / a) / np.log(b / a),
        lambda p, a, b: a * (b / a) ** p,
        lambda x, a, b: np.log(b / x) / np.log(b / a),
        lambda p, a, b: b * (a / b) ** p,
    ),
    "gamma": Family(
        ("shape", "scale"),
        ("shape", "scale"),
        (0.0, inf),
        lambda x, k, s: sp.xlogy(k - 1, x / s) - x / s - sp.gammaln(k) - np.log(s),
        lambda x, k, s: (k - 1) / np.where(k == 1, 1.0, x) - 1 / s,
        lambda x, k, s: (k - 1) / np.where(k == 1, 1.0, x) ** 2,
        lambda x, k, s: sp.gammainc(k, x / s),
        lambda p, k, s: s * sp.gammaincinv(k, p),
        lambda x, k, s: sp.gammaincc(k, x / s),
        lambda p, k, s: s * sp.gammainccinv(k, p),
    ),
    "inverse_gamma": Family(
        ("shape", "scale"),
        ("shape", "scale"),
        (0.0, inf),
        lambda x, k, s: (k + 1) * np.log(s / x) - s / x - sp.gammaln(k) - np.log(s),
        lambda x, k, s: (s / x - k - 1) / x,
        lambda x, k, s: (2 * s / x - k - 1) / x**2,
        lambda x, k, s: sp.gammaincc(k, s / x),
        lambda p, k, s: s / sp.gammainccinv(k, p),
        lambda x, k, s: sp.gammainc(k, s / x),
        lambda p, k, s: s / sp.gammaincinv(k, p),
    ),
    "beta": Family(
        ("a", "b"),
        ("a", "b"),
        (0.0, 1.0),
        lambda x, a, b: sp.xlogy(a - 1, x) + sp.xlog1py(b - 1, -x) - sp.betaln(a, b),
        lambda x, a, b: (a - 1) / np.where(a == 1, 1.0, x) - (b - 1) / np.where(b == 1, 1.0, 1 - x),
        lambda x, a, b: (a - 1) / np.where(a == 1, 1.0, x) ** 2 + (b - 1) / np.where(b == 1, 1.0, 1 - x) ** 2,
        lambda x, a, b: sp.betainc(a, b, x),
        lambda p, a, b: sp.betaincinv(a, b, p),
        lambda x, a, b: sp.betainc(b, a, 1 - x),
        lambda p, a, b: 1 - sp.betaincinv(b, a, p),
    ),
    "flat": Family((), (), (-inf, inf), _zero, _zero, _zero, _undefined, _undefined, _undefined, _undefined),
}
