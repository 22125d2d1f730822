"""Bands at new inputs."""

import io

import numpy as np
import pandas
import pytest
from report import kinds, simulated
from report.kinds import NORMAL, experiment, job, line, line_data, quietly
from scipy import stats
from support import cli

import covey
from covey.runner.predict import predict

pytestmark = pytest.mark.filterwarnings("ignore:The analysis rests on the .* Gaussian, which is unchecked")
NEW = {"x": np.array([0.5, 3.0])}
Z = stats.norm.ppf(0.95)


def gaussian(main, parameters=None):
    calibration = job(parameters, ["vbayes"], {"main": main})
    return quietly(calibration), calibration


def exact(data, x):
    design, new = (np.column_stack([v**0, v]) for v in (data["x"], x))
    covariance = np.linalg.inv(np.eye(2) + design.T @ design / 0.01)
    return new @ covariance @ (1 + design.T @ data["y"] / 0.01), np.sqrt(np.diag(new @ covariance @ new.T))


@pytest.mark.parametrize("method", ["vbayes", "mcmc"])
def test_a_linear_model_matches_its_closed_form(method):
    calibration = job(methods=[method], mcmc={"target_ess": 4000})
    bands = predict(quietly(calibration), calibration, "main", pandas.DataFrame(NEW | {"tag": ["p", "q"]}))
    mean, sd = exact(line_data(), NEW["x"])
    assert list(bands.tag) == ["p", "q"] and bands.attrs["method"] == method
    assert list(bands.y_posterior_sd / sd) == pytest.approx([1, 1], abs=0.05)
    for kind, spread in (("credible", sd), ("predictive", np.hypot(sd, 0.1))):
        for end, z in (("low", -Z), ("high", Z)):
            assert list((bands[f"y_{kind}_{end}"] - mean) / spread) == pytest.approx([z, z], abs=0.13)


def test_few_points_of_a_gaussian_give_a_linear_models_sd_with_no_sampling_error():
    bands = predict(*gaussian(experiment()), None, NEW, draws=100)
    assert list(bands.y_posterior_sd) == pytest.approx(list(exact(line_data(), NEW["x"])[1]), rel=0.006)


def test_a_gaussian_says_that_it_is_one():
    with pytest.warns(RuntimeWarning, match="rests on the VBayes Gaussian, which is unchecked"):
        predict(*gaussian(experiment()), None, NEW)


def test_an_inferred_noise_level_from_a_gaussian_is_not_left_at_its_low_mode():
    flat = {"prior": "flat", "start": 1.0}
    level = {"prior": "loguniform", "lower": 1e-3, "upper": 10}
    data = line_data(12)
    result, calibration = gaussian(
        experiment(data=data, noise={"sd": "s"}), {"a": flat, "b": flat, "s": level}
    )
    bands = predict(result, calibration, None, {"x": [0.5]})
    scatter = np.sqrt(np.polyfit(data["x"], data["y"], 1, full=True)[1][0] / 10)
    half = stats.t.ppf(0.95, 10) * scatter * np.sqrt(1 + 1 / 12)
    assert (bands.y_predictive_high - bands.y_predictive_low)[0] / 2 == pytest.approx(half, rel=0.06)
    assert Z * result.gaussians["vbayes"].mode[2] * np.sqrt(1 + 1 / 12) < 0.85 * half


TIGHT = {"a": NORMAL | {"sd": 1e-6}, "b": NORMAL | {"mean": 2.0, "sd": 1e-6}}
KNOWN = {"prior": "normal", "sd": 1e-6}
FORMS = {  # the noise, further parameters, and the upper end of the band where the model gives 7
    "relative": ({"relative": 0.1}, {}, 7 + 0.7 * Z),
    "log": ({"sd": 0.1, "scale": "log"}, {}, 7 * np.exp(0.1 * Z)),
    "relative log": ({"relative": 0.1, "scale": "log"}, {}, 7 * np.exp(0.1 * Z)),
    "student": ({"sd": 0.1, "df": 2}, {}, 7 + 0.1 * stats.t.ppf(0.95, 2)),
    "inferred df": ({"sd": 0.1, "df": "n"}, {"n": KNOWN | {"mean": 3.0}}, 7 + 0.1 * stats.t.ppf(0.95, 3)),
    "column": ({"sd": "error", "factor": "f"}, {"f": KNOWN | {"mean": 2.0}}, 7 + 2 * 0.4 * Z),
    "instrument": (
        {"sd": 0.1, "gain": "g", "offset": "d"},
        {"g": KNOWN | {"mean": 1.1}, "d": KNOWN | {"mean": -0.2}},
        7.7 - 0.2 + 0.1 * Z,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_noise_form(form):
    noise, more, high = FORMS[form]
    main = experiment(data=line_data() | {"error": np.full(20, 0.1)}, noise=noise)
    bands = predict(*gaussian(main, TIGHT | more), None, {"x": [3.0], "error": [0.4]})
    assert bands.y_credible_high[0] == pytest.approx(7, abs=1e-4)
    assert bands.y_predictive_high[0] == pytest.approx(high, abs=2e-3)


@pytest.mark.parametrize(
    ("noise", "why"),
    [({"sd": "error"}, 'in the column "error"'), ({"covariance": 0.01 * np.eye(20)}, "a covariance matrix")],
)
def test_where_the_noise_is_unknown_there_is_no_predictive_band_and_a_reason(noise, why):
    main = experiment(data=line_data() | {"error": np.full(20, 0.1)}, noise=noise)
    with pytest.warns(RuntimeWarning, match=f'"y" has no predictive band: its errors are {why}'):
        bands = predict(*gaussian(main), None, NEW)
    assert bands.y_predictive_low.isna().all() and bands.y_credible_low.notna().all()


def test_several_columns_are_predicted_at_every_row():
    bands = predict(
        kinds.result("columns"), kinds.JOBS["columns"](), None, {"x": [0.0, 0.5], "y": [np.nan, 9]}
    )
    assert list(np.log(bands.z_credible_low)) == pytest.approx(list(bands.y_credible_low), abs=1e-4)
    assert (bands.z_predictive_low < bands.z_credible_low).all()


def test_a_text_column_stays_text_when_its_new_cells_look_like_numbers():
    data = line_data() | {"lot": ["7", "A", "B", "C"] * 5}
    main = experiment(lambda theta, x: line(theta, x) + 0.01 * (x["lot"] == "7"), data)
    bands = predict(*gaussian(main), None, {"x": [0.5, 0.5], "lot": [7, 8]})
    assert bands.y_mean[0] - bands.y_mean[1] == pytest.approx(0.01)


def test_failed_runs_are_counted_and_doubted():
    def fragile(theta, x):
        return np.where(line(theta, x) > 7.0, np.nan, line(theta, x))

    result, calibration = gaussian(experiment(fragile))
    with pytest.warns(RuntimeWarning, match="runs failed or were infeasible"):
        bands = predict(result, calibration, None, NEW)
    mean, sd = exact(line_data(), NEW["x"])
    assert bands.attrs["failed"] / bands.attrs["runs"] == pytest.approx(
        stats.norm.sf(7, mean[1], sd[1]), abs=0.03
    )
    assert bands.attrs["doubts"]
    with pytest.raises(covey.InputError, match=r"32 of 32 runs .* row 2"):
        predict(result, calibration, None, {"x": [0.0, 100.0]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"experiment": "mian"}, 'Did you mean "main"'),
        ({"inputs": {"t": [1.0]}}, 'none of the columns of "main", which are "x"'),
        ({"inputs": {"x": ["one"]}}, 'column "x"'),
        ({"inputs": {"x": []}}, "no rows"),
        ({"inputs": [1.0]}, "table of named columns"),
        ({"inputs": NEW | {"y_mean": [1, 2]}}, "Rename it"),
        ({"draws": 0}, "at least 20"),
        ({"draws": 10**12}, "too many"),
        ({"level": 90}, "between 0 and 1"),
        ({"job": job({"a": NORMAL, "b": NORMAL | {"sd": 2.0}})}, r"parameters.b \(its prior\). Use the job"),
    ],
)
def test_bad_requests_are_refused(change, message):
    result, calibration = gaussian(experiment())
    with pytest.raises(covey.InputError, match=message):
        predict(result, **{"job": calibration, "experiment": "main", "inputs": NEW} | change)


@pytest.mark.parametrize(
    ("kind", "made_by", "message"),
    [
        ("warming up", "two", "no draws and no Gaussian"),
        ("no variance", "no variance", 'no variance for "a"'),
    ],
)
def test_a_result_with_no_posterior_to_draw_from_is_refused(kind, made_by, message):
    with pytest.raises(covey.InputError, match=message):
        predict(kinds.result(kind), kinds.JOBS[made_by](), None, NEW)


def test_a_model_that_changed_out_of_sight_is_refused(monkeypatch):
    monkeypatch.setenv("REPORT_TEST_SHIFT", "0")

    def model(theta, x):
        import os

        return line(theta, x) + float(os.environ["REPORT_TEST_SHIFT"])

    result, calibration = gaussian(experiment(model))
    monkeypatch.setenv("REPORT_TEST_SHIFT", "1")
    with pytest.raises(covey.InputError, match="the model has changed"):
        predict(result, calibration, None, NEW)


def test_bands_cover_nine_tenths():
    (predictive, _), (error, _) = simulated.mean_coverage(range(5), simulated.PREDICTABLE, "vbayes")
    assert abs(predictive - 0.9) < 3 * error < abs(predictive - 0.95)


@pytest.mark.validate
@pytest.mark.parametrize("method", ["vbayes", "mcmc"])
@pytest.mark.parametrize("noise", simulated.PREDICTABLE)
def test_bands_cover_nine_tenths_for_each_noise_form(noise, method):
    shares, errors = simulated.mean_coverage(range(50), [noise], method)
    assert (abs(shares - 0.9) < 3.5 * errors).all()
    assert abs(shares[0] - 0.95) > 3.5 * errors[0]


JOB = """
seed = 1
methods = ["vbayes"]
parameters.a = { prior = "normal", mean = 1, sd = 1 }
parameters.b = { prior = "normal", mean = 1, sd = 1 }
[experiments.main]
data = "data.csv"
columns = { x = "time (s)" }
observe.y = { sd = 0.1 }
"""
MODEL = """
def line(theta, x):
    print("noise from the model")
    if theta["b"] > 1.97 and x["x"][0] == 99:
        raise ValueError("out of range")
    return theta["a"] + theta["b"] * x["x"]
"""
PROGRAMS = {  # the first reads its rows by position, where x comes second
    "table": """command = ["awk", "-F,",
  'NR == 1 {print "y"} NR > 1 {printf "%.17g\\n", {{ a }} + {{ b }} * $2}', "in.csv"]
inputs = "in.csv"
""",
    "per row": """command = ["awk", 'BEGIN {printf "y\\n%.17g\\n", {{ a }} + {{ b }} * {{ x }} }']
per_row = true
""",
}


def written(folder, model='model = "model.py:line"'):
    x, y = line_data(4).values()
    pandas.DataFrame({"shot": [1, 2, 3, 4], "time (s)": x, "y": y}).to_csv(folder / "data.csv", index=False)
    for name, text in {
        "job.toml": JOB + model,
        "model.py": MODEL,
        "new.csv": "time (s),shot\n0.5,\n3,\n",
    }.items():
        (folder / name).write_text(text)
    result = covey.run(folder / "job.toml", folder / "job.h5")
    return predict(result, folder / "job.toml", None, folder / "new.csv", draws=20)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    return folder, written(folder)


def command(folder, *more, inputs="new.csv", **options):
    return cli(
        "predict",
        "job.h5",
        "--job",
        "job.toml",
        "--inputs",
        inputs,
        "--draws",
        20,
        *more,
        cwd=folder,
        **options,
    )


@pytest.mark.parametrize(("more", "ranks"), [([], None), ([], 3), (["--set", "dask.workers=1"], None)])
def test_the_command_gives_the_same_table_on_ranks_and_on_dask(example, more, ranks):
    folder, expected = example
    done = command(folder, *more, ranks=ranks)
    table = pandas.read_csv(io.StringIO(done.stdout))
    pandas.testing.assert_frame_equal(table, expected, rtol=1e-13, atol=0)
    assert done.stderr.count("from 20 model runs at points of the VBayes Gaussian") == 1


def test_a_cluster_is_started_once_and_inputs_may_be_one_column(example, monkeypatch):
    from covey.simulators.dask import pool as dask_pool

    starts, start = [], dask_pool.local_cluster
    monkeypatch.setattr(dask_pool, "local_cluster", lambda workers: starts.append(workers) or start(workers))
    folder, expected = example
    (folder / "times.csv").write_text("time (s)\n0.5\n3\n")
    on_dask = covey.load_job(folder / "job.toml", {"dask": {"workers": 2}})
    bands = predict(covey.load_result(folder / "job.h5"), on_dask, None, folder / "times.csv", draws=20)
    assert starts == [2]
    assert list(bands.y_mean) == list(expected.y_mean)


def test_the_command_saves_doubtful_bands_with_exit_3_and_spares_its_inputs(example):
    folder, _ = example
    (folder / "far.csv").write_text("x\n99\n")
    done = command(folder, "-o", "out.csv", "--draws", 200, inputs="far.csv", expect=3)
    assert "of 200 runs failed" in done.stderr and "out of range" in done.stderr
    assert len(pandas.read_csv(folder / "out.csv")) == 1
    for name in ("data.csv", "model.py"):
        before = (folder / name).read_bytes()
        assert "was left alone" in command(folder, "-o", name, expect=2).stderr
        assert (folder / name).read_bytes() == before


@pytest.mark.parametrize("kind", PROGRAMS)
def test_a_program_predicts_what_the_function_does(example, tmp_path, kind):
    bands = written(tmp_path, PROGRAMS[kind] + 'result = "stdout.txt"')
    pandas.testing.assert_frame_equal(bands, example[1], atol=1e-4)
    (tmp_path / "short.csv").write_text({"table": "x\n1\n", "per row": "shot\n1\n"}[kind])
    with pytest.raises(covey.InputError, match=r"lacks .*, which the program is given"):
        predict(covey.load_result(tmp_path / "job.h5"), tmp_path / "job.toml", None, tmp_path / "short.csv")


def test_a_column_that_only_the_new_rows_have_reaches_the_model():
    main = experiment(lambda theta, x: line(theta, x) + x.get("lift", 0.0))
    bands = predict(*gaussian(main), None, {"x": [0.5, 0.5], "lift": [0, 1]})
    assert bands.y_mean[1] - bands.y_mean[0] == pytest.approx(1)
