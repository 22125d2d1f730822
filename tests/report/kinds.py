"""Synthetic results of every awkward kind, each made once."""

import warnings
from dataclasses import replace
from functools import cache

import numpy as np

import covey
from covey.store.content import Checkpoint

NORMAL = {"prior": "normal", "mean": 1.0, "sd": 1.0}
HOSTILE = '</text></svg><script>document.title="run"</script><img src=x> $\\frac{$ _&amp; 温度'


def quietly(job, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This result is not to be trusted")
        return covey.run(job, **options)


def line(theta, x):
    return theta["a"] + theta["b"] * x["x"]


def line_data(rows=20, seed=0, sd=0.1):
    x = np.linspace(0, 1, rows)
    return {"x": x, "y": 1 + 2 * x + sd * np.random.default_rng(seed).standard_normal(rows)}


def experiment(model=line, data=None, noise=None, **keys):
    observe = {"y": noise or {"sd": 0.1}}
    return {"model": model, "data": data or line_data(), "observe": observe, "vectorized": True} | keys


def job(parameters=None, methods=("mcmc",), experiments=None, **keys):
    return covey.Job(
        parameters=parameters or {"a": NORMAL, "b": NORMAL},
        experiments=experiments or {"main": experiment()},
        **{"seed": 1, "methods": methods, "mcmc": {"target_ess": 400}} | keys,
    )


def waves(size, rows, methods=("vbayes",), **keys):
    """A linear model whose later coefficients matter less and less."""
    x = np.linspace(0, 1, rows)
    basis = np.cos(np.pi * np.outer(np.arange(size), x)) / (1 + np.arange(size)[:, None]) ** 1.5
    rng = np.random.default_rng(size)
    data = {"x": x, "y": rng.normal(1, 1, size) @ basis + 0.1 * rng.standard_normal(rows)}
    main = experiment(lambda theta, x: theta["k"] @ basis, data)
    return job({"k": NORMAL | {"size": size}}, methods, {"main": main}, **keys)


def _columns():
    """Two observed columns with gaps, one on a log scale, beside a column of text."""
    data = line_data(12) | {"site": list("abcabcabcabc")}
    data["z"] = np.exp(data["y"])
    data["y"][[2, 11]], data["z"][0] = np.nan, np.nan
    observe = {"y": {"sd": "s", "df": 5}, "z": {"sd": 0.1, "scale": "log"}}
    main = experiment(lambda t, x: {"y": line(t, x), "z": np.exp(line(t, x))}, data, observe=observe)
    level = {"prior": "lognormal", "mu": -2.0, "sigma": 1.0}
    return job({"a": NORMAL, "b": NORMAL, "s": level}, ["vbayes", "sqp"], {"main": main})


def _constant(rows, **columns):
    data = {"y": np.array([1.1, 0.9, 1.05, 0.92])[:rows], **columns}
    main = experiment(lambda theta, x: theta["a"] * np.ones(rows), data)
    return job({"a": NORMAL}, experiments={"main": main})


def _degenerate():
    flat = {"prior": "flat", "start": 1.0}
    main = experiment(lambda t, x: t["a"] + t["c"] + t["b"] * x["x"])
    return job({"a": flat, "b": NORMAL, "c": flat}, ["vbayes"], {"main": main})


def _hostile():
    def model(theta, x):
        if theta["b"] > 2.15:
            raise ValueError(HOSTILE)
        return theta["a"] + theta["b"] * x["$x<i>"]

    x, y = line_data().values()
    main = experiment(model, {"$x<i>": x, "$y^$<b>": y}, observe={"$y^$<b>": {"sd": 0.1}}, vectorized=False)
    parameters = {"a": NORMAL | {"unit": HOSTILE}, "b": NORMAL | {"unit": "$^$<u>"}}
    return job(parameters, ["vbayes", "mcmc"], {"main": main}, title=HOSTILE, mcmc=plan(600))


def plan(steps, **keys):
    return {
        "sampler": "metropolis",
        "steps": steps,
        "burn_in": steps // 4,
        "tune_in": steps // 4,
        "delay": 0,
    } | keys


def many_experiments(count):
    return job(
        methods=["vbayes"], experiments={f"e{i}": experiment(data=line_data(10, i)) for i in range(count)}
    )


def _long_names():
    """Alike but for their middles. One experiment has an outlier."""
    names = [f"specific_heat_of_the_{word}_at_constant_volume" for word in ("products", "reactants")]
    experiments = {}
    for index in range(8):
        x, y = line_data(12, index).values()
        y[5] += index == 7
        name = f"plate_impact_series_of_2019_shot_{index}_rear_surface_velocity"
        experiments[name] = experiment(
            lambda theta, x: theta[names[0]] + theta[names[1]] * x["x"],
            {"x [mm]": x, "y": y},
            columns={"x": "x [mm]"},
        )
    return job(dict.fromkeys(names, NORMAL), ["vbayes", "sqp"], experiments)


def members(shift=0.0, methods=("prior", "vbayes")):
    """Twelve lines, each with an intercept of its own. The last four are held out, and shifted."""
    rng, x = np.random.default_rng(0), np.tile(np.linspace(0, 1, 8), 12)
    intercepts = 1 + 0.3 * rng.standard_normal(12) + shift * (np.arange(12) >= 8)
    data = {"x": x, "y": np.repeat(intercepts, 8) + 2 * x + 0.1 * rng.standard_normal(96)}
    data["line"] = np.repeat([f"{'held' if i >= 8 else 'fitted'} {i}" for i in range(12)], 8)
    parameters = {"a": {"prior": "normal", "mean": "mu", "sd": 0.3, "per": "main"}, "mu": NORMAL, "b": NORMAL}
    main = experiment(data=data, group="line", holdout=["held*"], units={"y": "kg"})
    return job(parameters, methods, {"main": main}, derived={"twice": "2 * b"}, prior={"runs": 64})


JOBS = {
    "members": members,
    "emulator": lambda: job(methods=["emulator"], experiments={"main": experiment(vectorized=False)}),
    "prior alone": lambda: job(dict.fromkeys("abc", NORMAL), ["prior"], prior={"runs": 32}),
    "long names": _long_names,
    "two": lambda: job(methods=["vbayes", "sqp", "mcmc"]),
    "six": lambda: waves(6, 40, ["vbayes", "mcmc"]),
    "hundred": lambda: waves(100, 150),
    "one parameter": lambda: _constant(4, lab=["$A", "B", "C", "D"]),
    "one row": lambda: _constant(1),
    "columns": _columns,
    "no variance": _degenerate,
    "hostile": _hostile,
    "stuck": lambda: job(mcmc=plan(80, tune_in=0, proposal_sd={"a": 1e6, "b": 1e6})),
    "long": lambda: job(methods=["vbayes"], experiments={"main": experiment(data=line_data(30_000))}),
    "many experiments": lambda: many_experiments(7),
}
UNFINISHED = ("starting", "warming up", "one draw")


@cache
def result(kind):
    if kind == "long names":  # as if from a file
        whole = quietly(JOBS[kind]()).contents
        return covey.Result(replace(whole, study=replace(whole.study, job_text="seed = 1\n# its last line")))
    if kind in JOBS:
        return quietly(JOBS[kind]())
    whole = result("two").contents
    old, count = whole.checkpoint, int(kind == "one draw")
    checkpoint = Checkpoint(old.probe, old.probe_outputs)
    if kind != "starting":
        samples = replace(old.samples, count=count, marked=old.samples.marked[:, :1] if count else None)
        checkpoint = replace(
            checkpoint,
            method="mcmc",
            costs={"mcmc": old.costs["mcmc"]},
            settings=old.settings,
            mcmc=replace(old.mcmc, done=False, diagnostics=None),
            samples=samples if count else replace(samples, best=None),
        )
    status = "running" if kind == "starting" else "stopped"
    return covey.Result(replace(whole, status=status, checkpoint=checkpoint, draws=whole.draws[..., :count]))
