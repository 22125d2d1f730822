"""VBayes and SQP against answers that were computed elsewhere."""

import numpy as np
import pytest
from support import case, reference

NIST = "Bennett5 BoxBOD Chwirut2 DanWood Gauss1 Hahn1 Lanczos3 MGH10 MGH17 Misra1a Rat42"


def column(name, key):
    return np.array([entry[key] for entry in reference(name)["parameters"].values()])


def sds(gaussian):
    return np.sqrt(gaussian.covariance.diagonal())


def test_davis_matches_its_reference_at_half_the_papers_cost(solve, method):
    gaussian, runs = solve(case("davis_synthetic"), method)
    answer = reference("davis_synthetic")
    covariance = np.array(answer[f"{method.split()[-1]}_covariance"])
    other = np.array(answer["sqp_covariance" if method == "vbayes" else "vbayes_covariance"])
    sd = np.sqrt(covariance.diagonal())
    assert abs((gaussian.mode - answer["mode"]) / sd).max() < 0.01
    assert abs((gaussian.covariance - covariance) / np.outer(sd, sd)).max() < 0.003
    assert abs((gaussian.covariance - other) / np.outer(sd, sd)).max() > 0.01
    assert runs <= {"vbayes": 17, "warm sqp": 60, "sqp": 80}[method]
    assert not gaussian.doubts
    assert ("Started from VBayes's mode." in gaussian.notes) == (method == "warm sqp")


def test_copper_is_near_its_sampled_posterior(fit):
    gaussian, sd = fit(case("davis_copper")), column("davis_copper", "sd")
    assert abs((gaussian.mode - column("davis_copper", "mean")) / sd).max() < 0.5
    assert sds(gaussian) == pytest.approx(sd, rel=0.1)


@pytest.mark.parametrize("far", [False, True])
@pytest.mark.parametrize("name", NIST.split())
def test_nist_certified_values(name, far, fit, method):
    name = f"nist/{name}"
    starts = {f"parameters.{key}.start": v["far_start"] for key, v in reference(name)["parameters"].items()}
    gaussian, sd = fit(case(name, starts if far else {})), column(name, "sd")
    assert not gaussian.doubts
    assert abs((gaussian.mode - column(name, "mode")) / sd).max() < 0.02
    if method == "vbayes":
        assert sds(gaussian) == pytest.approx(sd, rel=0.01)


@pytest.mark.parametrize("start", [{}, {"parameters.S.start": 15.0, "parameters.a.start": 0.3}])
def test_trinity_printed_escapes_the_false_optimum(fit, start):
    gaussian = fit(case("trinity_printed", start))
    assert 1.0 < gaussian.mode[-1] < 1.2
    assert not gaussian.doubts


def test_a_poor_local_fit_is_searched_past(fit):
    gaussian, sd = fit(case("lotka_volterra")), column("lotka_volterra", "sd")
    assert abs((gaussian.mode - column("lotka_volterra", "mean")) / sd).max() < 1


def test_vbayes_gives_the_covariance_at_its_mode(solve):
    job = case("boxbod")
    gaussian, t = solve(job, "vbayes")[0], job.experiments[0].table.columns["t"]
    b1, b2 = gaussian.mode
    slopes = np.column_stack([1 - np.exp(-b2 * t), b1 * t * np.exp(-b2 * t)]) / 17
    precision = slopes.T @ slopes + np.diag([100.0**-2, 0.5**-2])
    assert gaussian.covariance == pytest.approx(np.linalg.inv(precision), rel=0.005)


@pytest.mark.parametrize("digits", [5, 6, 8])
@pytest.mark.parametrize("start", [(200.0, 0.5), (100.0, 0.75), (317.3, 0.1234)])
def test_printed_digits_need_no_step_size(digits, start, fit, job_of):
    table = case("boxbod").experiments[0].table.columns
    priors = {
        "b1": {"prior": "normal", "mean": 200.0, "sd": 100.0, "lower": 0, "start": start[0]},
        "b2": {"prior": "normal", "mean": 0.5, "sd": 0.5, "lower": 0, "start": start[1]},
    }

    def printing(digits):
        def model(theta, t):
            return [float(f"{y:.{digits}g}") for y in theta["b1"] * (1 - np.exp(-theta["b2"] * t))]

        return fit(job_of(priors, model, table["t"], table["y"], {"sd": 17.0}))

    exact, printed = printing(17), printing(digits)
    assert not printed.doubts
    assert exact.roughness == 0
    assert printed.covariance == pytest.approx(exact.covariance, rel=0.03)
    assert abs((printed.mode - exact.mode) / sds(exact)).max() < 0.05
