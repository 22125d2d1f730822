"""A result as plain data, for `covey summary --json`."""

from typing import Any

import numpy as np

from covey.report.data import ResultData
from covey.report.findings import informed_parts
from covey.report.misfit import fit_lines
from covey.report.progress import phase
from covey.report.remedies import remedies
from covey.report.verdict import answers
from covey.store.layout import method_groups


def _plain(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def _findings(result: ResultData) -> dict[str, Any]:
    """The "informed" and "fit" keys of the JSON summary."""
    found, labels = result.informed, result.parameters
    if found is None or result.view is None:
        return {"informed": None, "fit": None}
    common = {"method": result.view.method, "caveats": result.caveats}
    each = zip(labels, result.verdicts, found.width, found.shrinkage, found.shift, strict=True)
    combinations = found.combinations and [
        {
            "parameters": [labels[i] for i in one.members],
            "weights": {labels[i]: one.weights[i] for i in np.flatnonzero(one.weights)},
            "width": one.width,
        }
        for one in found.combinations
    ]
    parameters = {
        label: dict(zip(("verdict", "width", "shrinkage", "shift"), rest, strict=True))
        for label, *rest in each
    }
    for index, pile in result.piles.items():
        parameters[labels[index]]["pile"] = vars(pile)
    return {
        "informed": common
        | {
            "statements": [line for part in informed_parts(result) for line in part],
            "parameters": parameters,
            "measured": combinations,
        },
        "fit": common
        | {
            "statements": fit_lines(result),
            "remedies": list(remedies(result)),
            "too_narrow_by": dict(zip(labels, result.width_ratios, strict=True)),
            "columns": [vars(fit) | {"worst_row": fit.worst_row + 1} for fit in result.fits],
        },
    }


def _modes(result: ResultData) -> list[dict[str, Any]]:
    return [
        {"weight": mode.weight, "weight_error": mode.weight_error}
        | {
            name: dict(zip(result.parameters, values, strict=True))
            for name, values in {"mean": mode.mean, "sd": mode.sd, "q05": mode.low, "q95": mode.high}.items()
        }
        for mode in result.modes
    ]


def as_dict(result: ResultData) -> dict[str, Any]:
    """Each method has the variables and attributes of its group in the file."""
    parameters, state = result.problem.parameters, result.checkpoint.mcmc
    found: dict[str, Any] = {"title": result.study.title, "status": result.status, "phase": phase(result)}
    found |= {
        "doubts": result.doubts,
        "seed": result.study.seed,
        "check_evaluations": result.checkpoint.check_evaluations,
    }
    found["parameters"] = {
        label: {
            "prior": str(prior),
            "unit": unit,
            **{name: values[i] for name, values in result.statistics.items()},
        }
        for i, (label, prior, unit) in enumerate(
            zip(parameters.labels, parameters.priors, result.units, strict=True)
        )
    }
    for name, group in method_groups(result.study, result.checkpoint, result.covariances.get("mcmc")).items():
        found[name] = group.attrs | {
            key: v.data for key, v in group.variables.items() if key != "tune_in_covariance"
        }
    if state:
        found["mcmc"] |= {"chains": len(state.starts), "draws": result.checkpoint.samples.count}
        found["mcmc"] |= {"acceptance": state.acceptance, "progress": state.progress}
    found |= {"total_evaluations": result.total_runs, "modes": _modes(result)}
    found |= {"drawn_by": result.drawn_by if result.count else None, "derived": result.derived_statistics}
    found["holdout"] = [
        {"experiment": each.experiment, "column": each.column, "rmse": each.rmse, "coverage": each.coverage}
        | {"fitted_rmse": each.fitted_rmse, "log_score": each.log_score}
        | {
            "members": {
                name: {"rmse": error, "coverage": inside} for name, (error, inside) in each.by_member.items()
            }
        }
        for each in result.holdout
    ]
    found["answers"] = [{"question": a.question, "answer": a.short, "tone": a.tone} for a in answers(result)]
    plain: dict[str, Any] = _plain(found | _findings(result))
    return plain
