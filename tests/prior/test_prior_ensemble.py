"""`methods = ["prior"]`: Sobol indices against exact ones, and whether the runs reach the data."""

import arviz
import numpy as np
import pytest
import xarray

import covey

ANGLE = {"prior": "uniform", "lower": -np.pi, "upper": np.pi}
NORMAL = {"prior": "normal", "mean": 0, "sd": 1}
T = np.arange(4.0)


def run(model, parameters, data, output=None, sd=0.1, **keys):
    experiments = {"e": {"data": data, "model": model, "observe": {"y": {"sd": sd}}}}
    keys = {"seed": 1, "methods": ["prior"], "prior": {"runs": 64}} | keys
    return covey.run(covey.Job(parameters=parameters, experiments=experiments, **keys), output)


def arrays(result):
    return {name: array.values for name, array in result.checkpoint.states["prior"].arrays.items()}


def line(theta, x):
    return theta["a"] + theta["b"] * x["t"]


def test_ishigami_from_256_runs(tmp_path):
    def ishigami(theta, x):
        return np.sin(theta["a"]) * (1 + 0.1 * theta["c"] ** 4) + 7 * np.sin(theta["b"]) ** 2

    path = tmp_path / "result.h5"
    result = run(ishigami, dict.fromkeys("abc", ANGLE), {"y": [3.0]}, path, prior={})
    assert result.status == "finished" and result.evaluations == {"prior": 256}
    found = xarray.load_dataset(path, group="sensitivity")
    assert found.sobol_total.dims == ("output", "parameter") and list(found.parameter) == ["a", "b", "c"]
    for name, exact in {"total": [0.5576, 0.4424, 0.2437], "first": [0.3139, 0.4424, 0]}.items():
        misses, errors = abs(found[f"sobol_{name}"].values - exact), found[f"sobol_{name}_error"].values
        assert misses.max() < 0.05 and (misses < 2 * errors).all() and errors.max() < 0.05
    assert arviz.from_netcdf(path).prior["a"].shape == (1, 256)


def test_each_output_has_its_own_indices_and_noise_has_none():
    def model(theta, x):
        return np.where(x["t"] < 3, line(theta, x), 5.0)

    level = {"prior": "lognormal", "mu": 0, "sigma": 1}
    found = arrays(run(model, {"a": NORMAL, "s": level, "b": NORMAL}, {"t": T, "y": T}, sd="s"))
    exact = np.column_stack([np.ones(3), np.zeros(3), T[:3] ** 2]) / (1 + T[:3, None] ** 2)
    np.testing.assert_allclose(found["sobol_total"][:3], exact, atol=0.01)
    np.testing.assert_allclose(found["sobol_first"][:3], exact, atol=0.01)
    assert np.isnan(found["sobol_total"][3, [0, 2]]).all()


def test_data_in_other_units_is_out_of_reach():
    near, far = (run(line, {"a": NORMAL, "b": NORMAL}, {"t": T, "y": unit * T}) for unit in (1, 1000))
    assert not arrays(near)["outside"].any() and arrays(far)["outside"].tolist() == [0, 1, 1, 1]
    assert (
        far.status == "finished"
        and "do not reach the data: 3 of 4" in far.checkpoint.states["prior"].notes[0]
    )


def test_more_runs_go_on_from_the_first_and_failures_are_left_out(tmp_path):
    points = []

    def fragile(theta, x):
        points.append((theta["a"], theta["b"]))
        assert theta["a"] < 1.5
        return line(theta, x)

    parameters, path = {"a": NORMAL, "b": NORMAL}, tmp_path / "result.h5"
    first = run(fragile, parameters, {"t": T, "y": T}, path, prior={"runs": 32})
    good = {point for point in points if point[0] < 1.5}
    points.clear()
    second = run(fragile, parameters, {"t": T, "y": T}, path)
    assert (arrays(second)["prior/a"][:, :32] == arrays(first)["prior/a"]).all()
    assert len(good.intersection(points)) <= 1  # which shows that the model is unchanged
    assert any("4 of 64 runs failed" in note for note in second.checkpoint.states["prior"].notes)


def test_a_cap_leaves_a_smaller_ensemble():
    with pytest.warns(RuntimeWarning, match="max_evaluations"):
        result = run(line, {"a": NORMAL, "b": NORMAL}, {"t": T, "y": T}, max_evaluations=40)
    assert 30 < result.checkpoint.evaluations <= 40 and arrays(result)["sobol_total"][0, 0] > 0.98
