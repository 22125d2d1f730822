"""Fit checks: few false alarms, and the right finding for each fault."""

import re

import numpy as np
import pytest
from report import kinds, simulated
from report.kinds import NORMAL, experiment, job, line_data, quietly

LEAST_POWER = {"bump": 0.4, "outlier": 0.9, "understated": 0.75, "overstated": 0.9, "disagreement": 0.75}
LEAST_POWER |= {"correlated": 0.6, "hidden": 0.9, "specimens": 0.9}


def fitted(experiments, parameters=None, method="vbayes"):
    return quietly(job(parameters, [method], experiments))


def test_sound_jobs_of_every_noise_form_raise_no_alarm():
    assert simulated.false_alarms(range(32), "vbayes", 2) + simulated.false_alarms(range(8), "mcmc", 1) <= 1


@pytest.mark.parametrize("fault", simulated.FAULTS)
def test_each_fault_is_named_with_its_direction_and_size(fault):
    found, ratios = simulated.detections(range(6), "vbayes", fault)
    assert found["named"] >= int(6 * LEAST_POWER[fault]) and not found["wrong"]
    assert not len(ratios) or 0.65 < np.median(np.divide(*ratios.T)) < 1.5


@pytest.mark.validate
@pytest.mark.parametrize("method", ["vbayes", "mcmc"])
def test_false_alarms_and_power(method):
    for experiments in (1, 3):
        assert simulated.false_alarms(range(200), method, experiments) <= 0.02 * 200
    for fault, least in LEAST_POWER.items():
        found, _ = simulated.detections(range(50), method, fault)
        assert found["named"] >= 50 * least and not found["wrong"]


def test_a_hundred_sound_experiments_raise_no_alarm():
    assert not any(fit.flags for fit in quietly(kinds.many_experiments(100)).fits)


@pytest.mark.parametrize("method", ["vbayes", "mcmc"])
def test_experiments_that_disagree_are_named_and_an_offset_mends_it(method):
    high = line_data(seed=1)
    high["y"] = high["y"] + 0.4
    sound = {"first": experiment(), "second": experiment(data=line_data(seed=2))}
    result = fitted(sound | {"high": experiment(data=high)}, method=method)
    assert result.fits[2].flags == ("pull",)
    assert 'The experiments disagree: each of "high"' in str(result)
    shifted = experiment(data=high, noise={"sd": 0.1, "offset": "d"})
    assert not any(
        f.flags for f in fitted(sound | {"high": shifted}, dict.fromkeys("abd", NORMAL), method).fits
    )


def test_single_measurements_can_disagree():
    def lab(value):
        return experiment(lambda theta, x: theta["a"], {"y": [value]})

    fits = fitted(
        {"one": lab(1.0), "two": lab(1.05), "three": lab(0.95), "odd": lab(1.7)}, {"a": NORMAL}
    ).fits
    assert [fit.flags for fit in fits] == [(), (), (), ("pull",)]


def test_a_misfit_shows_through_an_inferred_noise_level_and_shuffled_rows():
    x = np.random.default_rng(0).permutation(np.linspace(0, 1, 40))
    data = {
        "id": np.arange(40.0),
        "x": x,
        "y": 1 + 2 * x + 3 * x**2 + line_data(40)["y"] - 1 - 2 * np.sort(x),
    }
    parameters = {"a": NORMAL, "b": NORMAL | {"sd": 5.0}, "s": {"prior": "flat", "lower": 0, "start": 1}}
    (fit,) = fitted({"main": experiment(data=data, noise={"sd": "s"})}, parameters).fits
    assert (fit.flags, fit.along) == (("pattern",), "x")
    assert fit.rms == pytest.approx(1, abs=0.01)


def test_an_outlier_is_given_its_row_in_the_table_and_student_noise_allows_it():
    data = line_data()
    data["y"][:3], data["y"][7] = np.nan, data["y"][7] + 1.0
    result = fitted({"main": experiment(data=data)})
    (found,) = result.to_dict()["fit"]["columns"]
    assert (found["flags"], found["worst_row"], found["count"]) == (["outlier"], 8, 17)
    assert "row 8 is" in str(result)
    assert not fitted({"main": experiment(data=data, noise={"sd": 0.1, "df": 3})}).fits[0].flags


def test_an_outlier_that_raises_an_inferred_noise_level_is_the_only_finding():
    data = line_data(40)
    data["y"][7] += 2.0
    parameters = {"a": NORMAL, "b": NORMAL, "s": {"prior": "flat", "lower": 0, "start": 1}}
    (fit,) = fitted({"main": experiment(data=data, noise={"sd": "s"})}, parameters).fits
    assert fit.p_values["noise"] < 1e-3 and fit.flags == ("outlier",)


def test_repeats_listed_in_rising_order_are_no_pattern():
    x = np.repeat([0.0, 0.5, 1.0], 30)
    noise = np.sort(np.random.default_rng(0).normal(0, 0.1, (3, 30))).ravel()
    assert fitted({"main": experiment(data={"x": x, "y": 1 + 2 * x + noise})}).fits[0].flags == ()


def test_a_column_derived_from_the_observations_is_not_taken_for_a_pattern():
    data = line_data(300, sd=1.0)
    main = experiment(data={"twice": 2 * data["y"], **data}, noise={"sd": 1.0})
    assert fitted({"main": main}).fits[0].flags == ()


@pytest.mark.parametrize(("stated", "flags"), [(0.103, ()), (0.12, ("noise too large",))])
def test_with_many_rows_only_an_error_that_matters_is_flagged(stated, flags):
    (fit,) = fitted({"main": experiment(data=line_data(50_000), noise={"sd": stated})}).fits
    assert fit.p_values["noise"] < 1e-6
    assert fit.flags == flags


def test_small_residuals_beside_an_outlier_are_quoted_without_it():
    data = line_data(60, sd=0.03)
    data["y"][7] += 0.7
    result = fitted({"main": experiment(data=data)})
    assert result.fits[0].flags == ("outlier", "noise too large") and result.fits[0].rms > 0.85
    assert float(re.search(r"the other residuals are ([\d.]+) times it", str(result))[1]) < 0.4


def test_a_smooth_misfit_is_seen_beneath_too_large_a_stated_noise():
    data = line_data(60, sd=0.002)
    data["y"] += 0.02 * np.sin(12 * data["x"])
    result = fitted({"main": experiment(data=data)})
    assert result.fits[0].flags == ("pattern",) and result.fits[0].correlation > 0.9
    assert "seems to cover this" in str(result) and "too narrow" not in str(result)


def test_data_with_no_noise_at_all_has_no_pattern():
    t = np.linspace(0, 6, 40)
    truth = {name: mean for name, (mean, _) in simulated.PRIORS.items()}
    parameters = {name: {"prior": "normal", "mean": m, "sd": s} for name, (m, s) in simulated.PRIORS.items()}
    main = experiment(simulated.decay, {"t": t, "y": simulated.decay(truth, {"t": t})}, {"sd": 1.0})
    assert fitted({"main": main}, parameters, "mcmc").fits[0].flags == ("noise too large",)
