"""Programs as models: what they are given, what is read back, and how they fail."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pytest
from simulators.outside import LINE, NORMAL, X, descendants, experiment, points, shell

import covey
from covey.errors import InputError
from covey.problem.seams import Status
from covey.simulators.process.failures import KEPT, NOTE


def test_a_run_gets_its_deck_files_and_rows_in_a_fresh_folder(build, tmp_path):
    folder, seen = tmp_path / "my job's $HOME", tmp_path / "seen"
    folder.mkdir()
    (folder / "deck.in").write_bytes(b"\xb5m {{ a }} {{ k[1] }} {{ c:d }}\r\n")
    (folder / "mesh.dat").write_text("mesh")
    (folder / "big.dat").write_text("big")
    (folder / "sim").write_text(
        f'#!/bin/sh\nrm -rf {seen}; cp -a . {seen}; echo x >> mesh.dat; cp x.csv "$1"'
    )
    (folder / "sim").chmod(0o755)
    model = build(
        experiment(
            folder,
            {"a": NORMAL, "k": {**NORMAL, "size": 2}},
            data={"x": X / 3, "y": [4.0, np.nan, 6.0], "note": ["a,b", "$(c)", "d"]},
            constants={"c": 7},
            command=["./sim", "out/y; *.csv"],
            templates={"in/deck": "deck.in"},
            files=["mesh.dat"],
            links=["big.dat"],
            inputs="x.csv",
            result="out/y; *.csv",
        )
    )
    runs = model(points([1, 2, 3], [1 / 3, 0, 1e-9]))
    assert runs.outputs.tolist() == [[4.0, 6.0]] * 2
    assert (seen / "in/deck").read_bytes() == b"\xb5m 0.3333333333333333 1.0e-09 7\r\n"
    assert (seen / "x.csv").read_text().splitlines()[1:3] == [f'{1 / 3},4,"a,b"', f"{2 / 3},,$(c)"]
    assert (seen / "mesh.dat").read_text() == (folder / "mesh.dat").read_text() == "mesh"
    assert (seen / "big.dat").readlink() == folder / "big.dat"
    assert not list((seen / "out").iterdir())


def test_a_printed_result_with_no_header(build):
    script = "echo 0 {{ a }}; echo 0 2; echo 0 3"
    model = build(shell(script, result="stdout.txt", result_columns=["t", "y"]))
    assert model(points(0.1)).outputs.tolist() == [[0.1, 2, 3]]


def test_a_deck_on_standard_input(build, tmp_path):
    (tmp_path / "deck.in").write_text("y\n1\n{{ a }}\n3\n")
    keys = {"templates": {"deck": "deck.in"}, "stdin": "deck", "result": "stdout.txt"}
    assert build(experiment(tmp_path, command=["cat"], **keys))(points(5)).outputs.tolist() == [[1, 5, 3]]


def test_an_old_result_in_a_copied_folder_is_not_read(build, tmp_path):
    (tmp_path / "case").mkdir()
    (tmp_path / "case/out.csv").write_text("y\n1\n2\n3\n")
    runs = build(shell(": {{ a }}", tmp_path, files=["case"], result="case/out.csv"))(points(1))
    assert "wrote no" in runs.message


def test_a_template_can_be_the_program(build, tmp_path):
    (tmp_path / "run.in").write_text(f"#!/bin/sh\n{LINE}")
    model = build(experiment(tmp_path, command=["./run"], templates={"run": "run.in"}, result="out.csv"))
    assert model(points(5)).outputs.tolist() == [[5, 5, 5]]


def test_per_row_runs_once_for_each_observed_row(build, tmp_path):
    data = {"x": X, "name": ["p", "q", "r"], "y": [1, np.nan, 1], "z": [np.nan, np.nan, 1]}
    script = f"echo {{{{ name }}}} >> {tmp_path}/rows;" + "printf 'z,y\\n{{ a }},{{ x }}\\n' > out.csv"
    observe = {"y": {"sd": 1.0}, "z": {"sd": 1.0}}
    assert build(shell(script, data=data, observe=observe, per_row=True))(points(9)).outputs.tolist() == [
        [1, 3, 9]
    ]
    assert (tmp_path / "rows").read_text().split() == ["p", "r"]


def test_per_row_names_the_row_that_failed(build):
    runs = build(shell("test {{ x:d }} != 2 && printf 'y\\n{{ a }}' > out.csv", per_row=True))(points(1))
    assert runs.status.tolist() == [Status.ERROR]
    assert "row 2" in runs.message


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("0,0 2,4 4,0", [2, 4, 2]),
        ("4,0 2,4 0,8", [6, 4, 2]),
        ("1.000001,5 2.999999,5", [5, 5, 5]),
        ("0,0 2.9,1", "runs from 0 to 2.9, but the data has 3"),
        ("0,0 5,1 4,1", "rises and falls"),
    ],
)
def test_interpolation_stays_within_the_program_s_grid(build, rows, expected):
    runs = build(shell(f": {{{{ a }}}}; printf '%s\\n' x,y {rows} > out.csv", interpolate="x"))(points(1))
    if isinstance(expected, str):
        assert runs.failed.all()
        assert expected in runs.message
    else:
        assert runs.outputs.tolist() == [expected]


@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        (
            "printf 'mesh \\033[2Jtangled' >&2; exit 4",
            Status.ERROR,
            'code 4. Its last output: "mesh  [2Jtangled"',
        ),
        ("rm out.csv", Status.ERROR, 'wrote no "out.csv"'),
        (": > out.csv", Status.ERROR, "out.csv"),
        ("printf 'y\\n1\\n2\\n' > out.csv", Status.ERROR, "2 rows, not 3"),
        ("printf 'Y\\n1\\n2\\n3' > out.csv", Status.ERROR, 'no column "y"'),
        ("printf 'y\\n1\\n*****\\n3' > out.csv", Status.ERROR, '"y"'),
        ("printf 'y\\n1\\n2\\nNaN' > out.csv", Status.NAN, "nan"),
        ("kill -SEGV $$", Status.CRASH, "signal 11"),
        ("sleep 60", Status.TIMEOUT, "within 1 s"),
    ],
)
def test_a_failure_costs_one_run_and_its_folder_is_kept(build, tmp_path, script, status, words):
    model = build(shell(f"{LINE}; touch mark; if [ {{{{ a }}}} = 2.0 ]; then {script}; fi", timeout=1))
    runs = model(points(1, 2, 3))
    assert runs.status.tolist() == [Status.OK, status, Status.OK]
    np.testing.assert_array_equal(runs.outputs[:, 0], [1, np.nan, 3])
    (kept,) = (tmp_path / "failures").iterdir()
    assert words in runs.message
    assert str(kept) in runs.message
    assert (kept / "mark").exists()
    assert "a = 2.0" in (kept / NOTE).read_text()


def test_only_the_first_few_failures_are_kept_over_all_models(build, tmp_path):
    models = [build(shell("exit 1 {{ a }}")) for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        assert all(runs.failed.all() for runs in threads.map(lambda model: model(points(*X)), models))
    assert len(list((tmp_path / "failures").iterdir())) == KEPT


def test_good_and_infeasible_runs_leave_nothing(build, tmp_path, monkeypatch):
    monkeypatch.setenv("FAST_DISK", str(tmp_path))
    before = descendants()
    model = build(shell(f"pwd >> {tmp_path}/where; {LINE}", scratch="$FAST_DISK/runs", nan="infeasible"))
    assert model(points(1, np.nan)).status.tolist() == [Status.OK, Status.INFEASIBLE]
    folders = set((tmp_path / "where").read_text().split())
    assert len(folders) == 2
    assert all(name.startswith(f"{tmp_path}/runs/") and not os.path.exists(name) for name in folders)
    model.close()
    assert {path.name for path in tmp_path.rglob("*")} == {"runs", "where"}
    assert descendants() <= before


@pytest.mark.parametrize(
    ("scratch", "words"), [("$NO_SUCH_DISK/a", "is not set"), ("file/a", "cannot make a scratch")]
)
def test_a_bad_scratch_folder_is_bad_input(build, tmp_path, scratch, words):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=f"experiments.e.*{words}"):
        build(shell(LINE, tmp_path, scratch=scratch))(points(1))


def test_a_script_with_no_interpreter_is_bad_input(build, tmp_path):
    (tmp_path / "sim").write_text("echo this needs a shell")
    (tmp_path / "sim").chmod(0o755)
    with pytest.raises(InputError, match=r"cannot start a run .*Exec format error"):
        build(experiment(tmp_path, command=["./sim", "{{ a }}"], result="out.csv"))(points(1))


@pytest.mark.parametrize(("retries", "status"), [(1, Status.ERROR), (2, Status.OK)])
def test_retries(build, tmp_path, retries, status):
    script = f"echo >> {tmp_path}/tries; test $(wc -l < {tmp_path}/tries) -ge 3 && {LINE}"
    assert build(shell(script, retries=retries))(points(1)).status.tolist() == [status]
    assert len((tmp_path / "tries").read_text()) == retries + 1


@pytest.mark.parametrize("keep_slurm", [False, True])
def test_the_environment_is_clean(build, tmp_path, monkeypatch, keep_slurm):
    for name in ("PMI_RANK", "OMPI_COMM_WORLD_SIZE", "HYDRA_BOOTSTRAP", "SLURM_JOB_ID", "LICENSE_FILE"):
        monkeypatch.setenv(name, "3")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    keys = {"keep_slurm": keep_slurm, "environment": {"TABLES": "{job_dir}/t"}}
    build(shell(f"env > {tmp_path}/env; {LINE}", tmp_path, **keys))(points(1))
    seen = set((tmp_path / "env").read_text().splitlines())
    assert {"LICENSE_FILE=3", "OMP_NUM_THREADS=1", f"TABLES={tmp_path}/t"} <= seen
    assert not [line for line in seen if line.startswith(("PMI_", "OMPI_COMM", "HYDRA_"))]
    assert ("SLURM_JOB_ID=3" in seen) == keep_slurm


def test_python_is_found_when_its_environment_is_not_active(build, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    command = [os.path.basename(sys.executable), "-c", "print('y', *[{{ a }}] * 3, sep='\\n')"]
    assert build(experiment(command=command, result="stdout.txt"))(points(2)).outputs.tolist() == [[2, 2, 2]]


def test_a_model_in_use_can_be_pickled(build):
    model = build(shell(LINE, retries=1))
    model(points(1))
    copy = cloudpickle.loads(cloudpickle.dumps(model))
    assert copy(points(4)).outputs.tolist() == [[4, 4, 4]]
    copy.close()


def test_steps_run_in_turn_in_one_folder(build):
    steps = [
        [
            "sh",
            "-c",
            "printf '#!/bin/sh\\necho Y; seq 2; cat n' > solve; chmod +x solve; echo {{ 2 * a }} > n",
        ],
        ["./solve"],
        ["sh", "-c", "echo End; test {{ a }} != 2.0"],
    ]
    result = {"file": "stdout.txt", "after": "Y", "until": "End", "columns": ["y"]}
    runs = build(experiment(steps=steps, result=result))(points(4, 2))
    assert runs.outputs[0].tolist() == [1, 2, 8] and runs.status.tolist() == [Status.OK, Status.ERROR]
    assert 'exited with code 1 in step 3, "sh"' in runs.message


def test_a_damaged_listing_fails_its_run_with_the_file_and_line(build):
    script = "printf 'Y\\n1\\n{{ a }}\\n*****\\nEnd\\n' > run.log"
    runs = build(shell(script, result={"file": "run.log", "after": "Y", "columns": ["y"]}))(points(1))
    assert runs.status.tolist() == [Status.ERROR] and "run.log, line 4" in runs.message


def test_a_value_that_cannot_be_written_fails_its_run(build):
    runs = build(shell(": {{ a:4 }} {{ log(a) }};" + LINE))(points(1, 1e-20, -1))
    assert runs.failed.tolist() == [False, True, True] and "does not fit the 4 characters" in runs.message


def test_every_folder_can_be_kept_with_the_point_that_was_written(build, tmp_path):
    build(shell(LINE.replace("{{ a }}", "{{ a:.2f }}"), tmp_path, keep="runs"))(points(1 / 3, 2 / 3))
    notes = sorted((kept / "covey-run.txt").read_text().split()[-1] for kept in (tmp_path / "runs").iterdir())
    assert notes == ["0.33", "0.67"] and len(list(tmp_path.glob("runs/*/out.csv"))) == 2


def test_labels_reach_a_program_as_they_were_typed(build, tmp_path):
    (tmp_path / "data.csv").write_text("id,note,y\n007,=a,1\n12,b,1\n")
    script = (
        f"echo {{{{ id }}}} {{{{ id + 1 }}}} $(tail -1 in.csv) >> {tmp_path}/seen; echo y; echo {{{{ a }}}}"
    )
    build(shell(script, tmp_path, data="data.csv", per_row=True, inputs="in.csv", result="stdout.txt"))(
        points(1)
    )
    assert (tmp_path / "seen").read_text() == "007 8.0 007,=a,1\n12 13.0 12,b,1\n"


@pytest.mark.parametrize(
    ("result", "runs"), [({"after": "x", "columns": ["y"]}, 3), ({"columns": ["x", "y"]}, 1)]
)
def test_a_mistake_in_reading_a_listing_costs_few_runs(tmp_path, result, runs):
    main = {"data": {"y": X}, "observe": {"y": {"sd": 1.0}}, "result": {"file": "out.csv", **result}}
    main["command"] = ["sh", "-c", f"{LINE}; echo >> {tmp_path}/runs"]
    with pytest.raises(InputError, match=r"out\.csv, line"):
        covey.run(covey.Job(parameters={"a": NORMAL}, experiments={"e": main}))
    assert (tmp_path / "runs").read_text().count("\n") == runs


def test_open_mpi_singletons_do_not_share_a_session_folder(build):
    script = f'test "$OMPI_MCA_orte_tmpdir_base" -ef .. && {LINE}'
    assert build(shell(script, environment={"OMPI_MCA_ess_singleton_isolated": "1"}))(points(1)).ok.all()
