"""The parts of a job that define its posterior, so that a change can be refused by name."""

from collections.abc import Mapping

from covey.job.functions import digest_of
from covey.job.job import Job

MODEL = ".model"  # the ending of the parts that `--same-model` may excuse


def fingerprint(job: Job) -> dict[str, str]:
    """Only numbers and code count: not paths, units, starts, or how a table was saved."""
    parameters = job.parameters
    parts = {
        "the order of the parameters": digest_of(*parameters.labels),
        "the order of the observations": digest_of(*((t.experiment, t.column) for t in job.problem.terms)),
        "correlations": digest_of(parameters.correlation),
    }
    for block in parameters.blocks:
        priors = [(p.family, *map(float, (*p.arguments, p.lower, p.upper))) for p in block.priors]
        parts[f"parameters.{block.name} (its prior)"] = digest_of(*priors)
    parts |= {f"parameters.{name} (its value)": digest_of(value) for name, value in job.fixed.items()}
    for experiment in job.experiments:
        place, simulator = f"experiments.{experiment.name}", job.simulator_of(experiment)
        for name, values in experiment.table.columns.items():
            parts[f'{place}.data (column "{name}")'] = digest_of(values)
        for name in experiment.constants.keys() - job.fixed.keys():
            parts[f"{place}.constants.{name}"] = digest_of(experiment.constants[name])
        parts[f"{place}.uses"] = digest_of(*simulator.free)
        parts[f"{place}.nan"] = digest_of(simulator.nan_is_infeasible)
        parts[place + MODEL] = experiment.source
    for term in job.problem.terms:
        parts[f"experiments.{term.experiment}.observe.{term.column} (its noise)"] = digest_of(*term.signature)
    return parts


def changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    changed = [part for part in {**old, **new} if old.get(part) != new.get(part)]
    return [part for part in changed if not part.startswith("the order")] or changed
