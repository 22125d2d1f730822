"""The equation of state against an independent implementation, and against thermodynamics."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq
from support import cases

from covey.job.tables.table import read_table
from covey.models import davis
from covey.models.davis import Davis
from covey.models.davis.eos import ATMOSPHERE
from covey.models.davis.roots import newton

pytestmark = pytest.mark.filterwarnings("error")

FREE = {"A": 2.3, "B": 3.3, "C": 0.2, "Gamma0": 0.838, "Cv": 0.00107, "alpha": 0.366}
PRIOR = {**FREE, "rho0": 1.836, "T0": 297.0, "E0": 5.60208, "Z": 0.0}
X = {"up": np.array([0, 1e-6, 0.03, 0.4, 1, 3, 8]), "T": np.array([0, 20, 220, 296, 297, 345, 400.0])}
SIMULATORS = [davis.hugoniot, davis.isobar_density, davis.heat_capacity_v, davis.heat_capacity_p]
every_z = pytest.mark.parametrize("Z", [0.0, -0.3, 0.5, -2.0])
every_simulator = pytest.mark.parametrize("model", SIMULATORS)


def batch(n, spread):
    rng = np.random.default_rng(1)
    return PRIOR | {name: mean * rng.uniform(1 - spread, 1 + spread, (n, 1)) for name, mean in FREE.items()}


def slope(function, x):
    return (function(x * (1 + 1e-6)) - function(x * (1 - 1e-6))) / (2e-6 * x)


def test_states_match_an_independent_implementation():
    states = read_table(cases() / "davis_states.csv").columns
    eos = Davis(**{name: states[name] for name in PRIOR})
    rho, e, T = states["rho"], states["e"], states["T"]
    assert len(rho) == 56
    np.testing.assert_allclose(eos.pressure(rho, e), states["P"], rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(eos.temperature(rho, e), T, rtol=1e-10)
    np.testing.assert_allclose(eos.energy(rho, T), e, rtol=1e-10)
    np.testing.assert_allclose(eos.cv(rho, T), states["cv"], rtol=1e-10)
    np.testing.assert_allclose(eos.gamma(rho), states["Gamma"], rtol=1e-10)
    np.testing.assert_allclose(eos.bulk_modulus(rho, e), states["isentropic_bulk_modulus"], rtol=1e-7)


@pytest.mark.parametrize(
    ("model", "x", "expected"),
    [
        (davis.hugoniot, {"up": [0, 1e-300, 0.1, 1, 3]}, [2.3, 2.3, 2.622535, 4.675742, 7.618296]),
        (davis.isobar_density, {"T": [220, 400]}, [1.858322, 1.796460]),
        (davis.heat_capacity_v, {"T": [0, 297, 594]}, [0, 0.00107, 0.00107 * 2**0.366]),
        (davis.heat_capacity_p, {"T": [297, 400]}, [0.00111712, 0.00130289]),
    ],
)
def test_values_at_the_prior_means(model, x, expected):
    np.testing.assert_allclose(model(PRIOR, x), expected, rtol=4e-6)


@every_z
def test_hugoniot_obeys_the_jump_conditions_throughout_the_bounds(Z):
    theta, up = batch(200, 0.75) | {"Z": Z}, X["up"][2:]
    Us = davis.hugoniot(theta, {"up": up})
    rho, e = theta["rho0"] * Us / (Us - up), theta["E0"] + up**2 / 2
    np.testing.assert_allclose(Davis(**theta).pressure(rho, e), theta["rho0"] * Us * up, rtol=1e-11)


def test_weak_shocks_follow_the_straight_line():
    up = np.geomspace(1e-25, 1e-9, 50)
    np.testing.assert_allclose(davis.hugoniot(PRIOR, {"up": up}), 2.3 + 3.3 * up, rtol=1e-9)


@every_z
@pytest.mark.parametrize("rho", [1.6, 1.83, 1.9, 3.0])
def test_thermodynamic_identities(rho, Z):
    eos, T = Davis(**PRIOR | {"Z": Z}), 450.0

    def pressure(rho, T):
        return eos.pressure(rho, eos.energy(rho, T))

    e, P = eos.energy(rho, T), pressure(rho, T)
    by_T, by_rho = slope(lambda T: pressure(rho, T), T), slope(lambda rho: pressure(rho, T), rho)
    assert eos.temperature(rho, e) == pytest.approx(T, rel=1e-13)
    assert slope(lambda T: eos.energy(rho, T), T) == pytest.approx(eos.cv(rho, T), rel=1e-7)
    assert rho**2 * slope(lambda rho: eos.energy(rho, T), rho) == pytest.approx(P - T * by_T, rel=1e-6)
    assert eos.cp(rho, T) == pytest.approx(eos.cv(rho, T) + T * by_T**2 / (rho**2 * by_rho), rel=1e-7)
    along = rho * slope(lambda r: eos.pressure(r, e + P / rho**2 * (r - rho)), rho)
    assert eos.bulk_modulus(rho, e) == pytest.approx(along, rel=1e-7)
    assert eos.density(T, P) == pytest.approx(rho, rel=1e-13)


@pytest.mark.parametrize("rho", [1.5, 2.8])
def test_reference_energy_is_the_work_done_from_rho0(rho):
    eos = Davis(**PRIOR)

    def energy(rho):
        return eos.energy(rho, 297 * (rho / 1.836) ** 0.838)

    work = quad(lambda rho: eos.pressure(rho, energy(rho)) / rho**2, 1.836, rho)[0]
    assert energy(rho) - PRIOR["E0"] == pytest.approx(work, rel=1e-10)


def test_equation_8_is_the_slope_of_the_isobar_and_inverts():
    theta = batch(20, 0.3)
    others = {name: theta[name] for name in ("A", "Cv", "T0")}
    beta = davis.expansion_from_gamma0(theta["Gamma0"], **others)
    at_zero = -slope(lambda T: np.log(Davis(**theta).density(T, 0)), 297.0)
    at_one_atmosphere = -slope(lambda T: np.log(davis.isobar_density(theta, {"T": [T]})), 297.0)
    np.testing.assert_allclose(at_zero, beta, rtol=1e-6)
    np.testing.assert_allclose(at_one_atmosphere, beta, rtol=1e-3)
    printed = np.sqrt(1 / (2 * beta * 297) ** 2 + theta["A"] ** 2 / (theta["Cv"] * 297)) - 1 / (
        2 * beta * 297
    )
    np.testing.assert_allclose(printed, theta["Gamma0"], rtol=1e-12)
    np.testing.assert_allclose(davis.gamma0_from_expansion(beta, **others), theta["Gamma0"], rtol=1e-14)


def test_density_is_the_root_that_brent_finds():
    eos = Davis(**PRIOR)
    for T in (0, 150, 297, 500, 680):
        root = brentq(lambda r, T=T: eos.pressure(r, eos.energy(r, T)) - ATMOSPHERE, 1.3, 2.2, xtol=1e-15)
        assert eos.density(T) == pytest.approx(root, rel=1e-13)


@pytest.mark.parametrize("model", [davis.hugoniot, davis.isobar_density, davis.heat_capacity_p])
def test_outputs_are_smooth_to_rounding(model):
    """A root that stopped early would jump where the number of steps changes."""
    theta = PRIOR | {"A": np.linspace(1.9, 2.9, 6001)[:, None]}
    outputs = model(theta, {"up": X["up"], "T": np.array([20, 220, 345, 400.0])})
    assert np.abs(np.diff(outputs, 5, axis=0) / outputs[5:]).max() < 2**5 * 4 * np.finfo(float).eps


@every_simulator
def test_a_point_has_the_same_bits_alone_and_in_a_batch(model):
    theta = batch(40, 0.75)
    theta["B"][7], theta["alpha"][8], theta["alpha"][9] = -1, 0.5, 2
    together = model(theta, X)
    assert together.shape == (40, 7)
    for i in range(40):
        one = model(PRIOR | {name: theta[name][i : i + 1] for name in FREE}, X)
        floats = model(PRIOR | {name: theta[name].item(i) for name in FREE}, X)
        np.testing.assert_array_equal(one, together[i : i + 1], strict=True)
        np.testing.assert_array_equal(floats, together[i], strict=True)


@every_simulator
@pytest.mark.parametrize("name", PRIOR)
def test_any_one_parameter_may_be_the_free_one(model, name):
    outputs = model(PRIOR | {name: np.full((3, 1), PRIOR[name])}, X)
    np.testing.assert_array_equal(outputs, np.tile(model(PRIOR, X), (3, 1)), strict=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [(name, value) for name in ("A", "B", "Cv", "rho0", "T0") for value in (0.0, -1.0)]
    + [("Gamma0", -0.1), ("alpha", -1.0), ("C", np.nan), ("Z", np.inf)],
)
def test_unphysical_parameters_give_nan(name, value):
    theta = PRIOR | {name: value}
    eos = Davis(**theta)
    assert np.isnan([model(theta, X) for model in SIMULATORS]).all()
    assert np.isnan([eos.pressure(2, 6), eos.temperature(2, 6), eos.cv(2, 300), eos.density(300)]).all()


def test_unphysical_states_give_nan():
    eos = Davis(**PRIOR)
    assert np.isnan([eos.pressure(0, 6), eos.pressure(-1, 6), eos.temperature(2, 0), eos.energy(2, -1)]).all()
    assert np.isnan(davis.hugoniot(PRIOR, {"up": [-0.1, np.nan]})).all()
    assert np.isnan(davis.isobar_density(PRIOR, {"T": [-1, np.nan, 3000]})).all()
    assert np.isnan(davis.isobar_density(PRIOR | {"A": 0.4}, X)).all()  # unstable at rho0 and T0
    assert np.isnan(davis.expansion_from_gamma0(0.838, A=0.4, Cv=0.00107, T0=297))


def test_models_need_only_the_parameters_that_matter():
    for model, names in [(davis.hugoniot, "A B C Gamma0 Z"), (davis.heat_capacity_v, "Cv alpha T0")]:
        np.testing.assert_array_equal(
            model({name: PRIOR[name] for name in names.split()}, X), model(PRIOR, X)
        )


def test_newton_survives_overshoot_and_reports_a_missing_root():
    roots = np.array([0.5, 90, 200])
    found = newton(lambda x: (np.arctan(x - roots), 1 / (1 + (x - roots) ** 2)), np.full(3, 40.0), 0.0, 100.0)
    np.testing.assert_allclose(found, [0.5, 90, np.nan], rtol=1e-15)
