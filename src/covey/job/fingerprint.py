"""The parts of a job that define its posterior, so that a change can be refused by name."""

from collections.abc import Mapping

from covey.job.functions import digest_of
from covey.job.job import Job
from covey.problem.parameters import Parameter
from covey.problem.priors import FAMILIES

MODEL = ".model"  # the ending of the parts that `--same-model` may excuse


def _prior(block: Parameter) -> str:
    """In a hierarchy, the numbers that stand in for the parents depend on their starts, and do not count."""
    ties: list[object] = [part for item in block.links.items() for part in item]
    if block.field:
        ties += [block.field.places, block.field.kernel, block.field.length]
    priors = []
    for p in block.stated or block.priors:
        stated = (
            v
            for key, v in zip(FAMILIES[p.family].arguments, p.arguments, strict=True)
            if key not in block.links
        )
        priors.append((p.family, *map(float, (*stated, p.lower, p.upper))))
    return digest_of(*priors, *ties)


def fingerprint(job: Job) -> dict[str, str]:
    """Only numbers and code count: not paths, units, starts, or how a table was saved."""
    parameters = job.parameters
    parts = {
        "the order of the parameters": digest_of(*parameters.labels),
        "the order of the observations": digest_of(*((t.experiment, t.column) for t in job.problem.terms)),
        "correlations": digest_of(parameters.correlation),
    }
    if parameters.constraints:
        constraints = parameters.constraints
        parts["constraints"] = digest_of(
            *sorted("".join(t.split()) for t in constraints.texts), constraints.definitions
        )
    for block in parameters.blocks:
        parts[f"parameters.{block.name} (its prior)"] = _prior(block)
    parts |= {f"parameters.{name} (its value)": digest_of(value) for name, value in job.fixed.items()}
    for name, dataset in job.datasets.items():
        if dataset.label:
            members = (part for member in dataset.fitted for part in (member.name, member.rows))
            parts[f"experiments.{name} (its fitted members)"] = digest_of(dataset.label, *members)
    for experiment in job.experiments:
        place, simulator = f"experiments.{experiment.name}", job.simulator_of(experiment)
        for name, values in experiment.table.columns.items():
            parts[f'{place}.data (column "{name}")'] = digest_of(values)
        for name in experiment.constants.keys() - job.fixed.keys():
            parts[f"{place}.constants.{name}"] = digest_of(experiment.constants[name])
        parts[f"{place}.uses"] = digest_of(*simulator.free)
        parts[f"{place}.nan"] = digest_of(simulator.nan_is_infeasible)
        if simulator.stochastic:
            parts[f"{place}.stochastic"] = digest_of(True)
        if runs := job.run_tables.get(experiment.name):
            parts[f"{place}.runs"] = digest_of(*runs.columns, *runs.columns.values())
        parts[place + MODEL] = experiment.source
    for term in job.problem.terms:
        parts[f"experiments.{term.experiment}.observe.{term.column} (its noise)"] = digest_of(*term.signature)
    return parts


def changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    changed = [part for part in {**old, **new} if old.get(part) != new.get(part)]
    before, now = (
        {part.split(".")[1] for part in each if part.startswith("experiments.")} for each in (old, new)
    )
    for name in sorted(before ^ now):
        changed = [part for part in changed if not part.startswith(f"experiments.{name}.")]
        changed.append(f"experiments.{name} ({'added' if name in now else 'dropped'})")
    return [part for part in changed if not part.startswith("the order")] or changed
