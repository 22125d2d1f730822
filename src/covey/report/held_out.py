"""How the held-out members were predicted, in words and as a table."""

from math import isfinite

import numpy as np
from scipy import special as sp

from covey.assess.holdout import LEVEL, HeldOut
from covey.report.data import ResultData
from covey.report.misfit import fit_name
from covey.report.words import Rows, counted, number, share

CHANCE = 0.02  # of so low a coverage, for right bands to be doubted
CLOSE = 0.1  # a shortfall in coverage that is not remarked on


def too_few_covered(held: HeldOut) -> bool:
    """A member's rows may well miss together, so each member counts as one trial."""
    shares = np.array([coverage for _, coverage in held.by_member.values()])
    return bool(
        sp.betainc((1 - shares).sum(), shares.sum() + 1, 1 - LEVEL) < CHANCE and shares.mean() < LEVEL
    )


def covered(held: HeldOut) -> bool:
    return held.coverage >= LEVEL - CLOSE


def line(result: ResultData, held: HeldOut) -> str:
    unit = result.study.units.get(held.experiment, {}).get(held.column, "")
    bands = f"the {LEVEL:.0%} bands hold {share(held.coverage)} of the data, and " * isfinite(held.coverage)
    failed = f" {counted(held.failed, 'run')} of them failed." * bool(held.failed)
    members, name = counted(len(held.by_member), "member"), fit_name(result, held.experiment, held.column)
    error = f"{number(held.rmse)}{f' {unit}' * bool(unit)} ({number(held.fitted_rmse)} on the fitted ones)"
    return f'In {members} of "{name}", {bands}the rms error is {error}.{failed}'


def member_rows(result: ResultData) -> Rows:
    rows = [["held-out member", "of", "rms error", f"inside the {LEVEL:.0%} band"]]
    for held in result.holdout:
        name = fit_name(result, held.experiment, held.column)
        rows += [
            [member, name, number(error), share(inside)] for member, (error, inside) in held.by_member.items()
        ]
    return rows
