"""What a job is likely to cost, and which method suits its budget. These are rules of thumb."""

from covey.job.job import Job
from covey.job.settings import default_chains
from covey.methods.laplace.check import check_runs
from covey.methods.registry import METHODS
from covey.report.words import duration, table
from covey.runner.starting import checks_gaussians

Span = tuple[int, int]  # few runs, and many
PREFERRED = ("mcmc", "emulator", "vbayes")  # the best answer first
PATIENCE = 24 * 3600  # seconds of one core, past which a cheaper method is suggested


def _runs(job: Job, method: str) -> Span:
    if method != "mcmc":
        return METHODS[method].runs(job.problem, job.options(method))
    settings = job.settings(0, default_chains(job.keys.mcmc, 1))
    few, many = METHODS[method].runs(job.problem, settings)
    return min(few, settings.max_evaluations), min(many, settings.max_evaluations)


def estimate(job: Job, tries: int) -> dict[str, Span]:
    """By method, and for the checks. `tries` is how many runs it took to try the models."""
    spans = {method: _runs(job, method) for method in job.methods}
    gaussians = len({"vbayes", "sqp"} & set(job.methods)) * checks_gaussians(job)
    few, many = check_runs(job.problem)
    return spans | {"checks": (tries + gaussians * few, tries + gaussians * many)}


def _own_limit(job: Job) -> str:
    most = job.settings(0, default_chains(job.keys.mcmc, 1)).max_evaluations
    return f"MCMC stops, at the latest, at mcmc.max_evaluations = {most:,}." * ("mcmc" in job.methods)


def _advice(job: Job, total: Span, seconds: float) -> str:
    cap = job.max_evaluations
    budget = cap or PATIENCE / max(seconds, 1e-9)
    if total[1] <= budget:
        return f"That fits within max_evaluations = {cap:,}." if cap else _own_limit(job)
    limit = f"max_evaluations = {cap:,}" if cap else "a day of one core"
    spans = {method: _runs(job, method) for method in PREFERRED if method in METHODS}
    # A method is likely to finish if the budget reaches the middle of its range, on a log scale.
    likely = [method for method, (few, many) in spans.items() if few * many <= budget**2]
    best = likely[0] if likely else min(spans, key=lambda method: spans[method][0])
    lead = f"That {'is' if total[0] > budget else 'may be'} more than {limit}."
    if cap:
        lead += " When it is spent, the result is the best so far, and says so."
    if job.methods == [best]:
        return f"{lead} No other method suits that budget better."
    return f'{lead} For that budget, use methods = ["{best}"]: {_range(spans[best])} runs.'


def _range(span: Span) -> str:
    few, many = (round(float(f"{runs:.2g}")) if span[0] != span[1] else runs for runs in span)
    return f"{few:,} to {many:,}" if few != many else f"{few:,}"


def cost_lines(job: Job, seconds: float, tries: int) -> list[str]:
    """`seconds` is for one run."""
    if not job.problem.runnable:
        return ["No model is run: the answer rests on the table of past runs."]
    spans = estimate(job, tries)
    total = sum(few for few, _ in spans.values()), sum(many for _, many in spans.values())
    rows = [["", "runs, roughly", "time on one core"]]
    for name, span in (spans | {"in all": total}).items():
        rows.append([name, _range(span), " to ".join(dict.fromkeys(duration(n * seconds) for n in span))])
    lines = [f"One run of every experiment takes {duration(seconds)}.", "", table(rows)]
    return lines + (["", advice] if (advice := _advice(job, total, seconds)) else [])
