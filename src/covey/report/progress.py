"""How far a run has got, how each method ended, and what it cost."""

from collections.abc import Iterator

import numpy as np

from covey.assess.view import METHODS
from covey.methods.laplace.gaussian import Gaussian
from covey.problem.seams import Status
from covey.report.data import ResultData
from covey.report.words import Rows, counted, duration

KINDS = {
    Status.NAN: "gave NaN or infinity",
    Status.ERROR: "ended in an error",
    Status.TIMEOUT: "timed out",
    Status.CRASH: "crashed",
}


def phase(result: ResultData) -> str:
    """Where an unfinished run has got to."""
    checkpoint = result.checkpoint
    if result.status in ("finished", "untrusted"):
        return "done"
    if checkpoint.method == "mcmc" and checkpoint.mcmc:
        return checkpoint.mcmc.phase
    state = checkpoint.states.get(checkpoint.method)
    return f"{checkpoint.method}, {state.phase}" if state and state.phase else checkpoint.method or "starting"


def status_line(result: ResultData) -> str:
    if result.status in ("finished", "untrusted"):
        return f"Status: {result.status}"
    state = result.checkpoint.states.get(result.checkpoint.method) or result.checkpoint.mcmc
    progress = f", about {state.progress:.0%} done" if state and 0 < state.progress < 1 else ""
    killed = " (or killed)" if result.status == "running" else ""
    return f"Status: {result.status}{killed}. Phase: {phase(result)}{progress}. `covey run` continues it."


def runs_line(result: ResultData) -> str:
    checkpoint = result.checkpoint
    checks, reused = checkpoint.check_evaluations, sum(checkpoint.reused.values())
    line = f"Model runs: {result.total_runs:,}" + f", of which checks made {checks:,}" * bool(checks) + "."
    line += f" Reused besides: {reused:,}." * bool(reused)
    line += f" The cap is {checkpoint.cap:,}." if checkpoint.cap else ""
    dropped = result.contents.runs.dropped
    return line + f" The store of runs was full, and {dropped:,} were not kept." * bool(dropped)


def drawing_lines(result: ResultData) -> Iterator[str]:
    """Whose the draws are, and how many."""
    state, kept = result.checkpoint.mcmc, result.checkpoint.samples.count
    if result.emulated:
        yield from ["The chains have not mixed, so the emulator's answer is shown."] * bool(state)
        yield from result.checkpoint.states[result.drawn_by].notes
    elif state and not kept:
        yield "No draws have been kept."
    elif state:
        line = f"{counted(len(state.starts), 'chain')} of {counted(kept, 'draw')}"
        if (found := result.diagnostics) and np.isfinite(found.worst_rhat):
            line += f"; worst R-hat {found.worst_rhat:.3f}, least ESS {found.least_ess:,.0f}"
        yield f"{line}."


def scatter_lines(result: ResultData) -> list[str]:
    return [result.study.scatter.note] if result.study.scatter else []


def cost_rows(result: ResultData) -> Rows:
    rows = [["method", "model runs", "failed", "wall time"]]
    for name, cost in result.checkpoint.costs.items():
        rows.append(
            [name, f"{cost.account.evaluations:,}", f"{cost.account.failed:,}", duration(cost.seconds)]
        )
    rows.append(["checks", f"{result.checkpoint.check_evaluations:,}", "", ""])
    return [*rows, ["all", f"{result.total_runs:,}", "", ""]]


def failure_lines(result: ResultData) -> Iterator[str]:
    checkpoint = result.checkpoint
    for name, cost in checkpoint.costs.items():
        account = cost.account
        if account.failed:
            kinds = ", ".join(
                f"{account.counts[kind]:,} {words}" for kind, words in KINDS.items() if account.counts[kind]
            )
            count = f"{account.failed:,} of {account.evaluations:,}"
            yield f"{METHODS.get(name, name)}: {count} runs failed, and were rejected: {kinds}."
            for failure in {failure.status: failure for failure in account.failures}.values():
                yield f"  At {result.problem.parameters.describe(failure.point)}: {failure.message}"
            if name == "mcmc" and checkpoint.cut:
                yield f"  {checkpoint.cut.account}"


def search_line(name: str, gaussian: Gaussian) -> str:
    return f"{METHODS[name]} {'stopped: ' * (not gaussian.reason.startswith('converged'))}{gaussian.reason}."


def check_line(result: ResultData, name: str) -> str:
    lead = f"The {METHODS[name]} Gaussian is"
    if not (check := result.checkpoint.checks.get(name)):
        return f"{lead} unchecked."
    unsaid = "Pareto k" not in check.reason and np.isfinite(check.pareto_k)
    return f"{lead} {check.verdict}{f' (Pareto k {check.pareto_k:.2f})' * bool(unsaid)}. {check.reason}"


def search_lines(result: ResultData) -> Iterator[str]:
    for name, gaussian in result.gaussians.items():
        yield search_line(name, gaussian)
        yield from (f"  {note}" for note in gaussian.notes)


def chain_lines(result: ResultData) -> Iterator[str]:
    if state := result.checkpoint.mcmc:
        kept = result.checkpoint.samples.count
        line = f"MCMC: {state.sampler}, {len(state.starts)} chains of {kept:,} kept draws"
        yield line + (f", acceptance {state.acceptance:.0%}." if np.isfinite(state.acceptance) else ".")
        yield from (f"  {note}" for note in state.notes)
