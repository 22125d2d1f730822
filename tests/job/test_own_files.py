"""No command writes over a job's files, and no result holds the values of its environment."""

import tomllib

import pytest

import covey
from covey.errors import InputError
from covey.job.own_files import named_in, own_files, recorded
from covey.job.secrets import HIDDEN, without_secrets
from covey.report.files import write_whole

JOB = """
methods = ["vbayes"]
[parameters]
a = { prior = "normal", mean = 0, sd = 1 }
[experiments.python]
data = "tables/data.csv"
model = "model.py:f"
observe.y = { covariance = "errors.txt" }
[experiments.program]
data = "linked.csv"
command = ["sh", "{job_dir}/sim.sh"]
templates = { "deck" = "deck.in" }
files = ["mesh"]
result = "out.csv"
observe.y = { sd = 1 }
"""
FILES = {
    "job.toml": JOB,
    "tables/data.csv": "y\n1\n2\n",
    "raw.csv": "y\n1\n2\n",
    "errors.txt": "1 0\n0 1\n",
    "model.py": "SIDE = 'side.dat'\ndef f(theta, x): return [theta['a']] * 2\n",
    "side.dat": "1\n",
    "sim.sh": "cp deck out.csv\n",
    "deck.in": "y\n{{ a }}\n{{ a }}\n",
    "mesh/nodes.txt": "1\n",
}


@pytest.fixture
def study(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "linked.csv").symlink_to("raw.csv")
    (tmp_path / "out.csv").write_text("an earlier prediction")
    return tmp_path


def test_every_file_of_a_job_is_left_alone(study):
    job = covey.load_job(study / "job.toml")
    for own in (own_files(job), named_in(recorded(job), job.text)):
        for name, text in FILES.items():
            with pytest.raises(InputError, match="left alone"):
                write_whole(study / name, b"page", own)
            assert (study / name).read_text() == text
        write_whole(study / "out.csv", b"a new one", own)


def test_a_result_that_recorded_no_files_goes_by_its_job_s_text(study):
    with pytest.raises(InputError, match="left alone"):
        write_whole(study / "tables/data.csv", b"page", named_in(None, JOB))


def test_a_read_only_file_is_left_alone_even_by_root(study):
    (study / "out.csv").chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        write_whole(study / "out.csv", b"page")


@pytest.mark.parametrize(
    "lines",
    [
        'environment = { TOKEN = "s3cr3t-1", THREADS = "4" }',
        "environment.TOKEN = 's3cr3t-1' # was s3cr3t-1",
        '[experiments.e.environment]\nTOKEN = """\ns3cr3t-1#"x"""\n# OLD = "s3cr3t-0"',
        '"environment" = { "4" = "4", TOKEN = "s3cr3t\\u002d1" }',
        '# environment = { TOKEN = "s3cr3t-0" }',
        "# overridden: experiments.e.environment.TOKEN = 's3cr3t-1'",
        "# overridden: experiments.e = {'environment': {'TOKEN': 's3cr3t-1'}}",
        "[dask.slurm]\nprologue = ['export TOKEN=\"s3cr3t-1\"']",
    ],
)
def test_environment_values_are_hidden_however_they_are_written(lines):
    text = f'title = "4"\n[experiments.e]\ncommand = ["a # b", "4"]\n{lines}\n'
    hidden = without_secrets(text)
    assert "s3cr3t" not in hidden and HIDDEN in hidden and without_secrets(hidden) == hidden
    keys = tomllib.loads(hidden)
    assert keys["title"] == "4" and keys["experiments"]["e"]["command"] == ["a # b", "4"]
    assert set(keys["experiments"]["e"].get("environment", {}).values()) <= {HIDDEN}
