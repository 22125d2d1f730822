"""Packaged simulators, with no script between them and Covey."""

import shutil

import numpy as np
import pytest
from simulators.outside import NORMAL, experiment, points
from support import ROOT, cases, reference, require

import covey

CASES = {"diode": "ngspice", "beam": "ccx", "pumping_test": "mf6", "argon": "lmp"}
SLOW = pytest.mark.validate


def need(program):
    require(program, shutil.which(program), f"{program} is not on the PATH")


@pytest.mark.parametrize(
    ("name", "within"),
    [
        ("beam", 0.15),
        ("diode", 0.15),
        # The reference is of the Theis solution, from which this grid's Ss differs by 0.4 sd.
        pytest.param("pumping_test", 0.6, marks=SLOW),
    ],
)
def test_a_case_agrees_with_its_reference(name, within):
    need(CASES[name])
    job = covey.load_job(cases() / "programs" / name / "job.toml")
    result = covey.run(job)
    assert result.status == "finished"
    draws = dict(zip(result.parameters, result.view.sample(4000).T, strict=True))
    for parameter, expected in reference(f"programs/{name}")["parameters"].items():
        assert abs(draws[parameter].mean() - expected["mean"]) < within * expected["sd"]
        assert draws[parameter].std() == pytest.approx(expected["sd"], rel=0.1 + within / 4)


def test_the_worked_example_finds_what_made_its_data():
    need("ngspice")
    gaussian = covey.run(ROOT / "jobs/ringing.toml").gaussians["vbayes"]
    sd = np.sqrt(gaussian.covariance.diagonal())
    assert (abs(gaussian.mode - [5.1, 52]) < 3 * sd).all() and (sd < [0.03, 2]).all()


def test_calculix_reads_a_small_density_as_it_was_meant(build):
    """It reads 20 characters of a number, and 2.702495489324712e-09 has 21."""
    need("ccx")
    (beam,) = covey.load_job(cases() / "programs/beam/job.toml").simulators
    rho = 2.702495489324712
    frequencies = build(beam)(points([7e10, rho * 1e3], [7e10, rho * 1e-9])).outputs[:, -4:]
    np.testing.assert_allclose(frequencies[1] / frequencies[0], 1e6, rtol=1e-4)


@SLOW
def test_the_last_thermo_block_of_a_lammps_log(build, tmp_path):
    need("lmp")
    (tmp_path / "in.in").write_text(
        "lattice fcc 0.8\nregion b block 0 2 0 2 0 2\ncreate_box 1 b\ncreate_atoms 1 box\nmass 1 1\n"
        "velocity all create 9 1\nthermo 5\nrun 10\nvelocity all scale {{ a }}\nrun 10\n"
    )
    simulator = experiment(
        tmp_path,
        {"a": NORMAL},
        command=["lmp", "-in", "in"],
        templates={"in": "in.in"},
        environment={"OMPI_MCA_btl": "self", "OMPI_MCA_pml": "ob1", "OMPI_MCA_ess_singleton_isolated": "1"},
        result={"file": "log.lammps", "after": "Step", "until": "Loop time", "occurrence": "last"},
        data={"Step": [20, 10], "Temp": [0, 0]},
        observe={"Temp": {"sd": 1.0}},
    )
    runs = build(simulator)(points(1.25))
    assert runs.outputs.tolist() == [[1.25, 1.25]], runs.message
