import math
import pickle

import numpy as np
import pytest

from covey.errors import InputError
from covey.problem.expressions import parse_expression

SIZES = {"a": None, "lambda": None, "µ": None, "k": 3, "m": 2}
POINT = {"a": 2.0, "lambda": 0.5, "µ": 3.0, "k": np.array([1.0, 4.0, 9.0]), "m": np.array([5.0, 6.0])}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a / 1440", 2 / 1440),
        ("-a^2 + 2**-1 * 1e1", 1.0),
        ("2^3^2", 512),
        ("lambda * µ", 1.5),
        ("sqrt(k) * a", [2, 4, 6]),
        ("k[0] + k[-1]", 10),
        ("k[1:] - m", [-1, 3]),
        ("max(k) + min(a, 1, µ) + sum(diff(k))", 18),
        ("where(k > a, k, 0)", [0, 4, 9]),
        ("atan2(a, a) / pi", 0.25),
        ("9^9^9", math.inf),
        ("log(-a)", math.nan),
    ],
)
def test_values_at_one_point_and_at_many(text, expected):
    expression = pickle.loads(pickle.dumps(parse_expression(text, SIZES, "here")))
    np.testing.assert_allclose(expression(POINT), expected)
    assert np.shape(expression(POINT)) == np.shape(expected)
    if expression.names:  # as many points as elements, which a wrong broadcast would not notice by shape
        points = [{name: value * factor for name, value in POINT.items()} for factor in (1, 2, 3)]
        many = {name: np.array([point[name] for point in points]) for name in POINT}
        np.testing.assert_array_equal(expression(many), [expression(point) for point in points])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lambda < a < µ", True),
        ("lambda < µ < a", False),
        ("diff(k) > 0", True),
        ("k > a", False),
        ("a > 5 or not (µ < 0 and a > 0)", True),
        ("sqrt(-a) < 1", False),
    ],
)
def test_conditions(text, expected):
    assert parse_expression(text, SIZES, "here", condition=True).holds(POINT) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lamda + 1", 'Did you mean "lambda"'),
        ("k[3]", "Indices run from 0 to 2"),
        ("k[1:7]", "passes its end"),
        ("a[0]", "not a vector"),
        ("k + m", "vectors of 2 and 3"),
        ("sqr(a)", 'Did you mean "sqrt"'),
        ("log(a, 10)", "takes 1 argument"),
        ("a < 1", "not a number"),
        ("2 * (a < 1)", "Use where"),
        ("+".join("a" * 500), "limit"),
        *[
            (text, "syntax")
            for text in ("a.real", "__import__('os')", "2a", "", "a # b", "1j", "[a]", "a = 1", "a not in k")
        ],
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_place_and_the_cause(text, message):
    with pytest.raises(InputError, match=f"^here: .*{message}"):
        parse_expression(text, SIZES, "here")
