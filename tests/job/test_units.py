"""A column's unit comes from a row of units, from its heading, or from the job."""

import tomllib

import h5py
import pytest
from support import ROOT

import covey
from covey.job.tables.table import read_table, table_from

ROWS = "0.1,11.1\n0.24,19.9\n0.38,25.4\n"
BOTH = {"t": "ms", "R": "m"}


@pytest.mark.parametrize(
    ("top", "columns", "units"),
    [
        ("t,R\nms,m", None, BOTH),
        ("A title\nt,R\n(ms),[m]", None, BOTH),
        ("# t,R\n# ms,m", None, BOTH),
        ("t,R\n(ms),-", None, {"t": "ms"}),
        ("time,R\nms,m", {"t": "time"}, BOTH),
        ("time (ms),radius [m]", {"t": "time (ms)", "R": "radius [m]"}, BOTH),
        ("time / ms,radius(m)", ["t", "R"], BOTH),
        ("t (ms),c (J/(kg K))", None, {"t (ms)": "ms", "c (J/(kg K))": "J/(kg K)"}),
        ("k[0],log(x)", None, {}),
        ("a / b,v(out)", None, {}),
        ("t,R", None, {}),
    ],
)
def test_units_in_a_file(tmp_path, top, columns, units):
    (tmp_path / "data.csv").write_text(f"{top}\n{ROWS}")
    assert read_table(tmp_path / "data.csv", columns).units == units


def test_a_row_of_units_with_a_gap_among_spaces_is_not_guessed_at(tmp_path):
    (tmp_path / "data.txt").write_text("n t R\n(ms) (m)\n1 0.1 11.1\n2 0.24 19.9\n")
    assert read_table(tmp_path / "data.txt").units == {}


def test_units_in_the_headings_of_a_table_in_memory():
    assert table_from({"time (ms)": [1.0], "radius [m]": [2.0]}, "data", ["t", "R"]).units == BOTH


def with_keys(folder, **keys):
    (folder / "data.csv").write_text(f"t,R\nms,m\n{ROWS}")
    (folder / "other.csv").write_text(f"t,R\ns,m\n{ROWS}")
    keys = keys if "each" in keys else {"data": folder / "data.csv"} | keys
    film = {"model": lambda theta, x: theta["a"] * x["t"], "observe": {"R": {"sd": 9.0}}} | keys
    parameters = {"a": {"prior": "normal", "mean": 80, "sd": 50}}
    return covey.Job(parameters=parameters, experiments={"film": film}, methods=["vbayes"], seed=1)


def test_the_jobs_units_win_reach_the_file_and_can_be_added_to_a_finished_result(tmp_path):
    before = covey.run(with_keys(tmp_path), tmp_path / "film.h5")
    after = covey.run(with_keys(tmp_path, units={"R": "yd"}, plot_against="t"), tmp_path / "film.h5")
    assert (before.study.units, after.evaluations) == ({"film": BOTH}, before.evaluations)
    upper, lower = after.figure("fits").axes
    assert (lower.get_xlabel(), upper.get_ylabel()) == ("t (ms)", "R (yd)")
    with h5py.File(tmp_path / "film.h5") as file:
        assert file["observed_data/film.R"].attrs["units"] == "yd"
        assert file["constant_data/film.t"].attrs["units"] == "ms"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"units": {"r": "m"}}, r'film\.units: .* has no column "r"'),
        ({"plot_against": "time"}, r'film\.plot_against: .* has no column "time"'),
        ({"plot_against": "R"}, '"R" is observed'),
    ],
)
def test_a_wrong_column_is_refused(tmp_path, keys, message):
    with pytest.raises(covey.InputError, match=message):
        with_keys(tmp_path, **keys)


def test_members_in_different_units_are_refused(tmp_path):
    each = {"data": [str(tmp_path / "data.csv"), str(tmp_path / "other.csv")]}
    with pytest.raises(covey.InputError, match=r'"t" is in ms in .*data\.csv, but in s in .*other\.csv'):
        with_keys(tmp_path, each=each)
    assert with_keys(tmp_path, each=each, units={"t": "ms"}).datasets["film"].table.units == BOTH


@pytest.mark.parametrize("path", sorted(ROOT.glob("jobs/*.toml")), ids=lambda path: path.stem)
def test_the_shipped_jobs_have_units(path):
    for keys in tomllib.loads(path.read_text())["experiments"].values():
        assert keys["observe"].keys() <= keys["units"].keys()
