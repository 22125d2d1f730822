"""The public groups of a result, as netCDF dimensions, variables and attributes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from covey.methods.laplace.analysis import analyse
from covey.methods.mcmc.state import State
from covey.methods.protocol import MethodState
from covey.problem.arrays import Array, Matrix, Vector
from covey.problem.likelihoods import Term
from covey.problem.parameters import Parameters
from covey.problem.seams import Status
from covey.store.content import FORMAT_VERSION, Checkpoint, Cost, Pointwise, Study, Tables

POINTWISE_GROUPS = ("log_likelihood", "posterior_predictive")
SQUARE = ("parameter", "parameter_2")
MIXED = 1.05  # the R-hat below which unfinished chains say more than an approximation
MIXED_ESS = 100  # and the ESS from which they say more than an emulator


@dataclass(frozen=True)
class Space:
    """Room for numbers that are written later."""

    shape: tuple[int, ...]
    dtype: str = "<f8"


@dataclass(frozen=True)
class Variable:
    dims: tuple[str, ...]
    data: Any  # an array, or Space
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Group:
    variables: dict[str, Variable] = field(default_factory=dict)
    coords: dict[str, Any] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def arrays(self) -> dict[str, Any]:
        return self.coords | {name: variable.data for name, variable in self.variables.items()}


def variable_name(experiment: str, column: str) -> str:
    """HDF5 keeps the slash for paths, so a column's is written as %2F."""
    return f"{experiment}.{column.replace('%', '%25').replace('/', '%2F')}"


def unspaced(name: str) -> str:
    """For netCDF's list of coordinates, which spaces divide."""
    return "%20".join(name.split())


def draw_variables(parameters: Parameters) -> dict[str, int | slice]:
    """The path of each variable that has a value for every draw, and its columns in a row of draws."""
    paths: dict[str, int | slice] = {}
    for block in parameters.blocks:
        span = parameters.spans[block.name]
        paths[f"posterior/{block.name}"] = span if block.vector else span.start
    return paths | {"sample_stats/lp": parameters.size}


def drawn_by(checkpoint: Checkpoint) -> str:
    """Whose draws /posterior holds: MCMC's, unless they have not mixed and another method has some."""
    state, others = checkpoint.mcmc, [name for name, s in checkpoint.states.items() if s.draws is not None]
    if others and state and checkpoint.samples.count and (judged := state.diagnostics):
        mixed = judged.worst_rhat < MIXED and judged.least_ess >= MIXED_ESS
        return "mcmc" if mixed or (state.done and not state.doubts) else others[-1]
    return others[-1] if others else "mcmc"


def other_draws(checkpoint: Checkpoint) -> Array | None:
    """(parameter + 1, chain, draw), if /posterior is not MCMC's."""
    state = checkpoint.states.get(drawn_by(checkpoint))
    if state is None or state.draws is None or state.lp is None:
        return None
    return np.concatenate([np.moveaxis(state.draws, -1, 0), state.lp[None]])


def draw_groups(
    parameters: Parameters, checkpoint: Checkpoint, chains: int, count: int, draws: Array | None = None
) -> dict[str, Group]:
    """From (parameter + 1, chain, draw), or with Space for the draws."""
    coords = {"chain": np.arange(chains), "draw": np.arange(count)}
    groups = {"posterior": Group(coords=dict(coords)), "sample_stats": Group(coords=dict(coords))}
    groups["posterior"].attrs["method"] = drawn_by(checkpoint)
    units = [*(block.unit for block in parameters.blocks), ""]
    members = {block.name: block.members for block in parameters.blocks}
    for (path, columns), unit in zip(draw_variables(parameters).items(), units, strict=True):
        group, name = path.split("/")
        dims, shape = ("chain", "draw"), (chains, count)
        if isinstance(columns, slice):
            size = columns.stop - columns.start
            groups[group].coords[f"{name}_dim_0"] = (
                np.array(members[name]) if members[name] else np.arange(size)
            )
            dims, shape = (*dims, f"{name}_dim_0"), (*shape, size)  # type: ignore[assignment]
        data = Space(shape) if draws is None else np.moveaxis(draws[columns], (-2, -1), (0, 1))
        groups[group].variables[name] = Variable(dims, data, {"units": unit} if unit else {})
    for name, values in checkpoint.current_appraisal.derived.items() if checkpoint.current_appraisal else ():
        groups["posterior"].coords |= {f"{name}_dim_0": np.arange(size) for size in values.shape[2:]}
        groups["posterior"].variables[name] = Variable(
            ("chain", "draw", f"{name}_dim_0")[: values.ndim], values
        )
    return groups


def _observed(group: Group, term: Term, data: Array, leading: tuple[str, ...] = ()) -> None:
    name = variable_name(term.experiment, term.column)
    group.coords[f"row_of_{name}"] = term.rows
    group.variables[name] = Variable((*leading, f"row_of_{name}"), data)


def _as_one(group: Group, arrays: list[Array]) -> None:
    """ArviZ wants a single variable. Those of the columns keep their names, as its coordinates."""
    group.variables = {unspaced(name): variable for name, variable in group.variables.items()}
    group.attrs["coordinates"] = " ".join(group.variables)
    together = np.concatenate(arrays, axis=-1)
    group.coords["observation"] = np.arange(together.shape[-1])
    group.variables["all"] = Variable(("chain", "draw", "observation"), together)


def data_groups(study: Study, tables: Tables, pointwise: Pointwise) -> dict[str, Group]:
    groups = {name: Group() for name in ("observed_data", "constant_data", *pointwise)}
    observed = {(term.experiment, term.column) for term in study.terms}
    for term in study.terms:
        _observed(groups["observed_data"], term, term.observed)
    for name, arrays in pointwise.items():
        groups[name].coords |= {"chain": np.arange(arrays[0].shape[0]), "draw": np.arange(arrays[0].shape[1])}
        for term, array in zip(study.terms, arrays, strict=True):
            _observed(groups[name], term, array, ("chain", "draw"))
    if len(study.terms) > 1 and (arrays := pointwise.get("log_likelihood", [])):
        _as_one(groups["log_likelihood"], arrays)
    for experiment, columns in tables.items():
        for column, values in columns.items():
            if (experiment, column) not in observed:
                variable = Variable((f"{experiment}_row",), values)
                groups["constant_data"].variables[variable_name(experiment, column)] = variable
            if unit := study.units.get(experiment, {}).get(column):
                variables = groups[
                    "observed_data" if (experiment, column) in observed else "constant_data"
                ].variables
                name = variable_name(experiment, column)
                variables[name] = replace(variables[name], attrs={"units": unit})
    return groups


def _method(parameters: Parameters, cost: Cost, covariance: Matrix | None, **vectors: Vector | None) -> Group:
    counts = {f"{kind.name.lower()}_runs": cost.account.counts[kind] for kind in Status if kind != Status.OK}
    attrs = {"evaluations": cost.account.evaluations, "wall_time": cost.seconds, **counts}
    group = Group(coords=dict.fromkeys(SQUARE, np.array(parameters.labels)), attrs=attrs)
    group.variables |= {name: Variable(SQUARE[:1], v) for name, v in vectors.items() if v is not None}
    if covariance is not None:
        analysis = analyse(parameters, covariance)
        group.variables |= {
            "covariance": Variable(SQUARE, covariance),
            "correlation": Variable(SQUARE, analysis.correlation),
            "relative_sd": Variable(SQUARE[:1], analysis.relative_sd),
            "eigenvalues": Variable(("rank",), analysis.eigenvalues),
            "eigenvectors": Variable(("parameter", "rank"), analysis.eigenvectors),
        }
    return group


def _mcmc(parameters: Parameters, checkpoint: Checkpoint, covariance: Matrix | None) -> Group:
    state, best = checkpoint.mcmc, checkpoint.samples.best
    assert state is not None
    judged = state.diagnostics if state.done else None
    diagnostics = {f.name: getattr(judged, f.name) for f in fields(judged)} if judged else {}
    peak = None if best is None else best[:-1]
    group = _method(parameters, checkpoint.costs["mcmc"], covariance, map=peak, **diagnostics)
    group.coords["chain"] = np.arange(len(state.starts))
    group.variables["start"] = Variable(("chain", "parameter"), state.starts)
    if state.tune_in_covariance is not None:
        group.variables["tune_in_covariance"] = Variable(("chain", *SQUARE), state.tune_in_covariance)
        group.variables["pooled_covariance"] = Variable(SQUARE, state.pooled_covariance)
    group.attrs |= {"sampler": state.sampler, **_outcome(state)}
    return group


def _outcome(state: State | MethodState) -> dict[str, Any]:
    attrs = {name: getattr(state, name) for name in ("rounds", "log_evidence", "log_evidence_error")}
    return attrs | {"notes": "\n".join(state.notes), "doubts": "\n".join(state.doubts)}


def _groups_of(name: str, parameters: Parameters, state: MethodState, cost: Cost) -> dict[str, Group]:
    """The method's own group, and any others that its arrays name."""
    flat = None if state.draws is None else state.draws.reshape(-1, parameters.size)
    covariance = None if flat is None else np.atleast_2d(np.cov(flat.T))
    own = _method(parameters, cost, covariance, mean=None if flat is None else flat.mean(axis=0))
    own.attrs |= _outcome(state)
    if state.draws is not None:
        own.coords |= {"chain": np.arange(state.draws.shape[0]), "draw": np.arange(state.draws.shape[1])}
        own.variables["draws"] = Variable(("chain", "draw", "parameter"), state.draws)
        own.variables["lp"] = Variable(("chain", "draw"), state.lp)
    groups = {state.group or name: own}
    for path, array in state.arrays.items():
        where, _, variable = path.rpartition("/")
        group = groups.setdefault(where, Group()) if where else own
        labels = {"parameter": parameters.labels} | array.labels
        group.coords |= {dim: np.array(labels[dim]) for dim in array.dims if dim in labels}
        group.variables[variable] = Variable(array.dims, array.values)
    return groups


def method_groups(study: Study, checkpoint: Checkpoint, covariance: Matrix | None) -> dict[str, Group]:
    """`covariance` is that of the draws, where it is known."""
    parameters, groups = study.problem.parameters, {}
    for name, gaussian in checkpoint.gaussians.items():
        check = checkpoint.checks.get(name)
        corrected = {"corrected_mean": check.mean, "corrected_sd": check.sd} if check else {}
        group = groups[name] = _method(
            parameters, checkpoint.costs[name], gaussian.covariance, mode=gaussian.mode, **corrected
        )
        group.attrs |= {"lp": gaussian.lp, "reason": gaussian.reason}
        group.attrs |= {"notes": "\n".join(gaussian.notes), "doubts": "\n".join(gaussian.doubts)}
        if check:
            group.attrs |= {
                "pareto_k": check.pareto_k,
                "verdict": check.verdict,
                "verdict_reason": check.reason,
            }
    for name, state in checkpoint.states.items():
        groups |= _groups_of(name, parameters, state, checkpoint.costs.get(name, Cost()))
    if checkpoint.mcmc:
        groups["mcmc"] = _mcmc(parameters, checkpoint, covariance)
    return groups


def root_group(study: Study, checkpoint: Checkpoint, status: str, writer: str) -> Group:
    attrs = {"format_version": FORMAT_VERSION, "status": status, "writer": writer, "title": study.title}
    attrs |= {"seed": study.seed, "check_evaluations": checkpoint.check_evaluations, "job": study.job_text}
    attrs |= {"evaluations": checkpoint.evaluations, "reused_runs": sum(checkpoint.reused.values())}
    return Group(attrs=attrs | study.provenance)
