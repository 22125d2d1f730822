"""Rows are paired by their labels, for programs and Python models alike."""

import re
from contextlib import nullcontext

import numpy as np
import pandas
import pytest
import xarray
from simulators.outside import NORMAL, experiment, points, shell

import covey
from covey.simulators.selection import select

XY = {"x": [1.0, 2.0, 3.0], "y": [0, 0, 0]}
THIRDS = {"x": [1 / 3, 2 / 3, 1.0], "y": [0, 0, 0]}
WELLS = {"well": ["b", "a", "b"], "t": [1.0, 1.0, 2.0], "y": [0, 0, 0]}
CASES = [
    (XY, {}, "x,y 3,30 2,20 1,10", [10, 20, 30]),
    (XY, {}, "x,y 0,0 3,30 2,20 1,10 4,40", [10, 20, 30]),
    (XY, {}, "x,y 1,10 2,20 4,40", "no row with x = 3.*match = "),
    (XY, {}, "x,y 1.01,10 2.01,20 3.01,30", "no row with x = 1"),
    (XY, {}, "x,y 1,10 2,20 3,30 3,31", "several different rows with x = 3"),
    (XY, {"match": []}, "x,y 3,30 2,20 7,10", [30, 20, 10]),
    (XY, {}, "x,y nan,nan nan,nan nan,nan", "gave nan"),
    (THIRDS, {}, "x,y 1,30 0.667,20 0.333,10", [10, 20, 30]),
    (THIRDS, {}, "x,y 1,30 0.669,20 0.333,10", "no row"),
    ({"n": [1000001, 5], "y": [0, 0]}, {"match": "n"}, "n,y 5,1 1000000,2", "no row with n = 1000001"),
    ({"x": [1, 1, 2], "y": [0, 0, 0]}, {}, "x,y 2,20 1,10", [10, 10, 20]),
    ({"x": [0, 1, 0], "y": [0, 0, 0]}, {}, "x,y 0,1 1,2 0,3", [1, 2, 3]),
    ({**XY, "y": [0, np.nan, 0]}, {}, "x,y 3,30 1,10", [10, 30]),
    ({**XY, "z": [5.1, 6.2, 7.3]}, {}, "x,z,y 3,7,30 2,6,20 1,5,10", [10, 20, 30]),
    ({"well": ["12", "013", "A7"], "y": [0, 0, 0]}, {}, "well,y A7,3 013,2 12,1", [1, 2, 3]),
    ({**XY, "z": ["5.1", "6.2", "#DIV/0!"]}, {}, "x,z,y 3,7,30 2,6,20 1,5,10", [10, 20, 30]),
    (WELLS, {}, "well,t,y a,1,1 a,2,2 b,1,3 b,2,4", [3, 1, 4]),
    (WELLS, {"match": "well"}, "well,t,y b,2,4 a,1,1 b,1,3", [3, 1, 4]),
    (WELLS, {}, "well,t,y a,2,2 b,1,3 b,2,4", "no row with well = a and t = 1"),
    (WELLS, {}, "well,t,y b,1,3 c,1,1 b,2,4", "no row with well = a"),
    (WELLS, {"match": "well"}, "t,a,b,c 2,2,4,0 1,1,3,0", [3, 1, 4]),
    (WELLS, {"match": "well"}, "t,A,b 2,2,4 1,1,3", 'nor one named "a".*Did you mean "A"'),
    (WELLS, {"match": "well", "interpolate": "t"}, "t,a,b 0,0,0 4,4,8", [2, 1, 4]),
    (WELLS, {"interpolate": "t"}, "t,well,y 0,a,0 0,b,0 4,a,4 4,b,8", [2, 1, 4]),
    (XY, {"interpolate": "x"}, "x,node,y 0,1,0 0,2,1 4,1,4 4,2,8", "several curves"),
]


def check(build, simulator, expected):
    runs = build(simulator)(points(1, 2, 3))
    if isinstance(expected, str):
        assert runs.failed.all() and re.search(expected, runs.message), runs.message
    else:
        assert runs.outputs.tolist() == [expected] * 3, runs.message
        assert select(simulator, runs.raw[1]).outputs.tolist() == [expected]


@pytest.mark.parametrize(("data", "keys", "rows", "expected"), CASES)
def test_a_program_s_rows(build, data, keys, rows, expected):
    check(build, shell(f": {{{{ a }}}}; printf '%s\\n' {rows} > out.csv", data=data, **keys), expected)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    ("data", "keys", "rows", "expected"), [c for c in CASES if "interpolate" not in c[1]]
)
def test_a_python_model_s_rows(build, data, keys, rows, expected, vectorized):
    names, *cells = (row.split(",") for row in rows.split())
    columns = {
        name: np.array(column, str if name == "well" else float)
        for name, column in zip(names, zip(*cells, strict=True), strict=True)
    }

    def model(theta, x):
        return {
            name: v if name in data and name != "y" else v + 0 * theta["a"] for name, v in columns.items()
        }

    check(build, experiment(model=model, data=data, vectorized=vectorized, **keys), expected)


@pytest.mark.parametrize(
    "returned",
    [
        pandas.Series([30.0, 20, 10], pandas.Index([3, 2, 1], name="x")),
        pandas.Series({"r": 30.0, "q": 20, "p": 10}),
        pandas.DataFrame({"x": [3, 2, 1], "y": [30, 20, 10]}).set_index("x"),
        pandas.DataFrame({"name": ["r", "q", "p"], "y": [30, 20, 10]}),
        xarray.DataArray([30.0, 20, 10], {"x": [3, 2, 1]}),
        xarray.Dataset({"y": ("x", [30.0, 20, 10])}, {"x": [3, 2, 1]}),
    ],
)
def test_an_index_or_a_coordinate_is_a_label(build, returned):
    check(build, experiment(model=lambda theta, x: returned, data={**XY, "name": list("pqr")}), [10, 20, 30])


@pytest.mark.parametrize("vectorized", [False, True])
def test_a_column_that_agrees_with_nothing_must_be_a_computed_output(vectorized):
    def fit(depth):
        def model(theta, x):
            return {"y": theta["a"] * x["x"], "depth": depth(theta["a"]) * x["x"]}

        main = {"data": {**XY, "depth": [4.0, 5.0, 6.0]}, "model": model, "observe": {"y": {"sd": 1.0}}}
        main["vectorized"] = vectorized
        return covey.run(covey.Job(parameters={"a": NORMAL}, experiments={"e": main}, methods=["vbayes"]))

    assert fit(lambda a: 2 + a).status == "finished"
    with pytest.raises(covey.InputError, match=r'"depth" begins 2.0, 4.0, 6.0 in the result.* match = '):
        fit(lambda a: 2)


@pytest.mark.parametrize(("rows", "refused"), [("3,3 2,2 1,1", True), ("1,1 2,2 3,3", False)])
def test_labels_under_another_name_and_in_another_order_are_refused(rows, refused):
    main = {"data": XY, "observe": {"y": {"sd": 1.0}}, "result": "stdout.txt"}
    main["command"] = ["sh", "-c", f": {{{{ a }}}}; printf '%s\\n' position,y {rows}"]
    job = covey.Job(parameters={"a": NORMAL}, experiments={"e": main}, methods=["vbayes"])
    with pytest.raises(covey.InputError, match='"position" in the result') if refused else nullcontext():
        assert covey.run(job).status == "finished"


def test_single_values_are_paired_with_a_table_of_names(build):
    result = {"file": "stdout.txt", "values": {"p": "p =", "q": "q ="}}
    data = {"name": ["q", "p", "q"], "y": [0, 0, 0]}
    check(build, shell(": {{ a }}; echo p=1, q=2", data=data, result=result, match="name"), [2, 1, 2])
