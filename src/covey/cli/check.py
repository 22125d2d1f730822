"""`covey check`."""

from argparse import Namespace
from contextlib import ExitStack
from math import exp
from pathlib import Path
from tempfile import TemporaryDirectory

from covey.cli.costs import cost_lines
from covey.cli.jobs import job_of, keep_runs
from covey.cli.readings import readings
from covey.cli.streams import prints_to_stderr
from covey.errors import listing
from covey.job.job import Job
from covey.job.program import Program
from covey.parallel.communicator import Communicator
from covey.report.words import table
from covey.runner.session import open_ensemble
from covey.runner.trying import first_trial
from covey.simulators.written import as_written


def _statistics(job: Job, name: str) -> list[str]:
    dataset, terms = job.datasets[name], [term for term in job.problem.terms if term.experiment == name]
    lines = [f"  {term.column} has {term.describe(job.parameters.labels)}." for term in terms]
    if dataset.label:
        lines.append(
            f"  Members fitted ({len(dataset.fitted):,}): {listing((m.name for m in dataset.fitted), 4)}."
        )
    if held := [member.name for member in dataset.members if member.held_out]:
        lines.append(f"  Held out ({len(held):,}): {listing(held, 4)}.")
    return lines


def _what_was_read(job: Job) -> list[str]:
    parameters = job.parameters
    rows = [["parameter", "prior", "start"]]
    rows += [
        [*row, f"{start:g}"]
        for *row, start in zip(parameters.labels, map(str, parameters.priors), parameters.start, strict=True)
    ]
    rows += [[name, "fixed", str(value)] for name, value in job.fixed.items()]
    lines = [table(rows, left=2), ""]
    if job.keys.constraints:
        share = f" leave {100 * exp(parameters.log_mass):.2g}% of the prior" * (not parameters.endless.any())
        lines += [f"The constraints {listing(job.keys.constraints)}{share or ' hold at the start'}.", ""]
    for experiment in job.experiments:
        data = experiment.table
        observed = ", ".join(f"{name} ({len(rows):,})" for name, rows in experiment.observed.items())
        lines.append(
            f"{experiment.name}: {data.rows:,} rows of {data.name}, with columns {', '.join(data.names)}."
        )
        lines.append(f"  Observed: {observed}.")
        simulator = job.simulator_of(experiment)
        lines += _statistics(job, experiment.name)
        if experiment.name not in (simulator.experiments[0].name, simulator.experiments[0].member_of):
            lines.append(f"  It shares each run of {simulator.name} with {simulator.experiments[0].name}.")
        elif isinstance(simulator.model, Program):
            lines += [f"  {note}" for note in simulator.model.notes]
    return lines


def main(arguments: Namespace) -> int:
    world = Communicator()
    with prints_to_stderr(), world.stop.listening(), ExitStack() as cleanup:
        job = job_of(arguments)
        kept = {s.model.keep for s in job.simulators if isinstance(s.model, Program) and s.model.keep}
        keep_runs(job, Path(cleanup.enter_context(TemporaryDirectory(prefix="covey-"))), unless_kept=True)
        # A cluster's queue is not waited for: the models run here.
        ensemble = open_ensemble(job, world, cleanup)
        trial = first_trial(job, ensemble)
        shown = list(readings(job, as_written(job.simulators, job.parameters, trial.point), trial.outputs))
        shown += [f"\nThe run's folder is kept in {folder}." for folder in sorted(kept)]
    title = [job.keys.title] if job.keys.title else []
    print(
        *title,
        f"{job.name} is valid.",
        "",
        *_what_was_read(job),
        "",
        *shown,
        "",
        *cost_lines(job, ensemble.pace * len(job.simulators), ensemble.evaluations),
        sep="\n",
    )
    return 0
