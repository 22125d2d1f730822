"""Failed runs: those tied to a place cut mass off, and the others do not."""

import zlib

import numpy as np
import pytest
from scipy import stats
from support import cli, decay_job, mcse

import covey


def chance(theta):
    return zlib.crc32(theta["p"].tobytes()) / 2**32


def run(fails, sampler="auto", size=3, nan="failure"):
    """The posterior without failures is standard normal."""
    experiment = {"data": {"y": np.zeros(size)}, "observe": {"y": {"sd": 1}}, "nan": nan}
    experiment["model"] = lambda theta, x: theta["p"] * (np.nan if fails(theta) else 1)
    parameters = {"p": {"prior": "flat", "start": -0.5, "size": size}}
    return covey.run(
        covey.Job(seed=2, parameters=parameters, experiments={"e": experiment}, mcmc={"sampler": sampler})
    )


@pytest.mark.parametrize("sampler", ["auto", "metropolis", "transport"])
@pytest.mark.parametrize(
    ("fails", "mass", "named"),
    [
        (lambda theta: theta["p"][1] > 0.6, stats.norm.sf(0.6), r"p\[1\] > 0\.[56]"),
        (lambda theta: theta["p"][2] < -1.8 or chance(theta) < 0.1, stats.norm.sf(1.8), r"p\[2\] < -1\.[78]"),
        (lambda theta: theta["p"][0] - theta["p"][1] > 2, stats.norm.sf(2**0.5), r"p\[0\] (high|>)"),
    ],
)
def test_a_region_that_fails_is_named_and_weighed(sampler, fails, mass, named):
    with pytest.warns(RuntimeWarning, match=named):
        result = run(fails, sampler)
    assert result.status == "untrusted" and result.checkpoint.cut.mass == pytest.approx(mass, rel=0.3)


@pytest.mark.parametrize(
    ("sampler", "size", "rate"), [("auto", 3, 0.3), ("metropolis", 3, 0.3), ("auto", 20, 0.0025)]
)
def test_failures_unrelated_to_position_cut_nothing(sampler, size, rate):
    result = run(lambda theta: chance(theta) < rate, sampler, size)
    assert result.status == "finished" and result.checkpoint.cut.mass == 0
    squares = result.draws["p"][..., 0] ** 2
    assert abs(squares.mean() - 1) < 4 * mcse(squares)


def test_many_failures_in_a_far_tail_are_not_much_mass():
    result = run(lambda theta: theta["p"][0] > 2.9, "metropolis")
    account = result.checkpoint.costs["mcmc"].account
    assert (
        result.status == "finished"
        and account.failed / account.evaluations > 0.01 > result.checkpoint.cut.mass
    )


def test_a_declared_constraint_is_no_failure():
    result = run(lambda theta: theta["p"][0] > 0, nan="infeasible")
    draws = result.draws["p"][..., 0]
    assert result.status == "finished" and abs(draws.mean() + stats.halfnorm.mean()) < 4 * mcse(draws)


def test_the_command_exits_3_and_says_how_many_of_what_kind_and_where(tmp_path):
    done = cli("run", decay_job(tmp_path, 'assert theta["rate"] < 0.41, "unstable"'), cwd=tmp_path, expect=3)
    assert "rate > 0.4" in done.stderr
    assert "ended in an error" in done.stdout and "AssertionError: unstable" in done.stdout
