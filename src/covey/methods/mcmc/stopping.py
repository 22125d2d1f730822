"""When to stop collecting, and why the draws may not be trusted."""

import numpy as np

from covey.methods.mcmc.diagnostics import Diagnostics
from covey.problem.parameters import Parameters

RHAT_LIMIT = 1.01


def next_look(diagnostics: Diagnostics, target_ess: float, count: int) -> int:
    """The number of kept draws at which to judge again."""
    shortfall = target_ess / max(diagnostics.least_ess, 1.0)
    return int(count * np.clip(1.03 * shortfall, 1.1, 2.0)) + 1


def hopeless(diagnostics: Diagnostics, count: int, parameters: int) -> bool:
    """Chains that still disagree widely after very many steps are in different modes, or adrift."""
    return count > 5000 * parameters and diagnostics.worst_rhat > 1.2


def shortfalls(diagnostics: Diagnostics, target_ess: float, parameters: Parameters) -> list[str]:
    """What is not met, naming the worst parameter."""
    found = []
    if not diagnostics.worst_rhat < RHAT_LIMIT:
        worst = parameters.labels[np.nan_to_num(diagnostics.rhat, nan=np.inf).argmax()]
        if np.isfinite(diagnostics.worst_rhat):
            found.append(f"R-hat is {diagnostics.worst_rhat:.3f} for {worst}, not below {RHAT_LIMIT}")
        else:
            found.append(f"the chains did not move in {worst}")
    if diagnostics.least_ess < target_ess:
        worst = parameters.labels[
            np.nan_to_num(np.minimum(diagnostics.ess_bulk, diagnostics.ess_tail)).argmin()
        ]
        found.append(f"the ESS is {diagnostics.least_ess:,.0f} for {worst}, short of {target_ess:,}")
    return found
