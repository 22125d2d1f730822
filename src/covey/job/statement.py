"""From a job's keys and data to its problem and its simulators."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from covey.errors import InputError
from covey.job.experiment import Experiment
from covey.job.functions import Loader
from covey.job.members import Dataset, Member
from covey.job.observations import Observer, default_log_medians, positive_names, scope
from covey.job.parameters import read_parameters
from covey.job.places import at
from covey.job.schema import JobKeys
from covey.job.simulator import Simulator, share
from covey.job.simulator_keys import SimulatorLoader
from covey.job.statistical_keys import ParameterKeys
from covey.problem.arrays import Matrix, Vector
from covey.problem.likelihoods import Term
from covey.problem.posterior import Problem

VAGUENESS = 1.5  # the sd of the logarithm in a discrepancy's default priors
ALIKE = 10.0  # the ratio of their medians within which experiments share them


def _default_groups(
    keys: JobKeys, datasets: Mapping[str, Dataset], job: str
) -> list[dict[tuple[str, str], dict[str, float]]]:
    """The default log medians, by experiment and column, in groups that are alike enough to share a prior."""
    kinds: defaultdict[object, dict[tuple[str, str], dict[str, float]]] = defaultdict(dict)
    for name, own in keys.experiments.items():
        for column, noise in own.observe.items():
            with at(f"{job}: experiments.{name}.observe.{column}"):
                if medians := default_log_medians(datasets[name], column, noise):
                    kinds[column, noise.scale, noise.discrepancy][name, column] = medians
    groups = []
    for kind in kinds.values():
        alike = np.ptp([list(medians.values()) for medians in kind.values()], axis=0).max() < np.log(ALIKE)
        groups += [kind] if alike else [{where: medians} for where, medians in kind.items()]
    return groups


def with_default_priors(keys: JobKeys, datasets: Mapping[str, Dataset], job: str) -> JobKeys:
    """The same job, with a parameter for each `sd` and `length` that a discrepancy leaves out."""
    groups, parameters = _default_groups(keys, datasets, job), dict(keys.parameters)
    observe = {name: dict(own.observe) for name, own in keys.experiments.items()}
    columns = [next(iter(group))[1] for group in groups]
    for group in groups:
        (name, column), medians = next(iter(group.items()))
        stem = f"{name}_" * (columns.count(column) > 1) + column.replace("/", "_")
        names = {key: f"{stem}_discrepancy_{key}" for key in medians}
        for key, parameter in names.items():
            if parameter in parameters:
                raise InputError(
                    f'{job}: experiments.{name}.observe.{column}.discrepancy: give {key} = "{parameter}", '
                    "or rename that parameter."
                )
            mu = round(float(np.mean([each[key] for each in group.values()])), 2)
            parameters[parameter] = ParameterKeys(prior="lognormal", mu=mu, sigma=VAGUENESS)
        for name, column in group:
            noise = observe[name][column]
            assert noise.discrepancy
            observe[name][column] = noise.model_copy(
                update={"discrepancy": noise.discrepancy.model_copy(update=names)}
            )
    experiments = {
        name: own.model_copy(update={"observe": observe[name]}) for name, own in keys.experiments.items()
    }
    return keys.model_copy(update={"parameters": parameters, "experiments": experiments})


class Statement:
    """Of the fitted members of `datasets`. With a `parent`, these stand in for some of its experiments."""

    def __init__(
        self,
        job: str,
        keys: JobKeys,
        datasets: Mapping[str, Dataset],
        loader: Loader,
        parent: "Statement | None" = None,
    ) -> None:
        self._job, self._keys, self.loader, self._parent = job, keys, loader, parent
        self.datasets = dict(datasets)
        noises = [noise for each in keys.experiments.values() for noise in each.observe.values()]
        self.noise_names = frozenset(
            name for noise in noises for name in positive_names(noise) if "[" not in name
        )
        members = {
            name: [member.name for member in dataset.fitted] if dataset.label else []
            for name, dataset in {**(parent.datasets if parent else {}), **datasets}.items()
        }
        self.parameters, self.fixed = read_parameters(keys, self.noise_names, members, loader.folder, job)
        self._terms: list[Term] = []
        self.wholes: dict[str, Experiment] = {}  # those that have members, each with all their rows
        self.simulators = share([simulator for name in datasets for simulator in self._simulators(name)])
        self.problem = self._problem()

    def _constants(self, name: str, place: str) -> dict[str, float | Vector]:
        given, listed = self._keys.experiments[name].constants, self.datasets[name].members[0].constants
        for key in given.keys() & self._keys.parameters.keys():
            raise InputError(f'{place}.constants.{key}: "{key}" is already a parameter.')
        for key in listed.keys() & {*self._keys.parameters, *given}:
            raise InputError(f'{place}.each: its column "{key}" is already a parameter or a constant.')
        return self.fixed | {
            k: np.array(v, float) if isinstance(v, list) else float(v) for k, v in given.items()
        }

    def _simulators(self, name: str) -> list[Simulator]:
        """An experiment's terms of the likelihood, and the simulator that would feed each member alone."""
        keys, place, dataset = (
            self._keys.experiments[name],
            f"{self._job}: experiments.{name}",
            self.datasets[name],
        )
        if not keys.observe:
            raise InputError(f"{place}.observe: name at least one observed column.")
        constants, terms = self._constants(name, place), list[Term]()
        observer = Observer(name, place, dataset, self.parameters, constants, self.loader)
        fitted = np.concatenate([member.rows for member in dataset.fitted])
        for column, noise in keys.observe.items():
            if not (self._parent and np.isnan(dataset.table.numbers(column)[fitted]).all()):
                terms.append(observer.term(column, noise, self._terms[-1].span.stop if self._terms else 0))
                self._terms.append(terms[-1])
        found = (
            self._simulator(name, member, terms, constants | dict(member.constants))
            for member in dataset.fitted
        )
        simulators = [simulator for simulator in found if simulator]
        if dataset.label and simulators:
            one, observed = simulators[0].experiments[0], {term.column: term.rows for term in terms}
            shared = {key: value for key, value in one.constants.items() if key in constants}
            self.wholes[name] = replace(
                one,
                name=name,
                table=dataset.table,
                observed=observed,
                constants=shared,
                member_of="",
                places=None,
            )
        return simulators

    def _simulator(
        self, name: str, member: Member, terms: list[Term], constants: dict[str, float | Vector]
    ) -> Simulator | None:
        observed, places = {}, []
        for term in terms:
            at_term = np.searchsorted(term.rows, member.rows).clip(max=len(term.rows) - 1)
            if len(own := np.flatnonzero(term.rows[at_term] == member.rows)):
                observed[term.column] = own
                places.append(term.first + at_term[own])
        if not observed:
            return None
        keys = self._keys.experiments[name]
        keys = (
            keys.model_copy(update={"constants": keys.constants | dict(member.constants)})
            if member.constants
            else keys
        )
        experiment = Experiment(
            name, f"{self._job}: experiments.{name}", member.table, observed, terms[0].first, constants
        )
        if member.name:
            experiment = replace(
                experiment, name=f"{name}[{member.name}]", member_of=name, places=np.concatenate(places)
            )
        loader = SimulatorLoader(self._job, self.loader, self.noise_names)
        simulator = loader.load(keys, experiment, scope(self.parameters, member.name, keys.uses))
        return replace(simulator, name=f"{simulator.name}[{member.name}]") if member.name else simulator

    def _problem(self) -> Problem:
        """Those that the noise or a prior reads are taken not to affect a Python model, until tried."""
        parameters = self.parameters
        aside, modelled = parameters.hyperparameters.copy(), np.zeros(parameters.size, bool)
        aside[[index for term in self._terms for index in term.parameters]] = True
        for simulator in self.simulators:
            modelled |= simulator.sees(parameters.size) & (~aside | simulator.declared | bool(self._parent))
        for block in () if self._parent else parameters.blocks:
            if not (aside | modelled)[parameters.spans[block.name]].any():
                raise InputError(
                    f"{self._job}: parameters.{block.name}: is not used by any model, template or noise. "
                    "Use it, fix it with a value, or remove it."
                )
        return Problem(parameters, self._terms, modelled, all(s.vectorized for s in self.simulators))

    def for_members(self, datasets: Mapping[str, Dataset]) -> "Statement":
        """Of these experiments alone, with other members. `carry` gives its points."""
        return Statement(self._job, self._keys, datasets, self.loader, self)

    def carry(self, points: Matrix, rng: np.random.Generator) -> Matrix:
        """The parent's points as this one's. A new member draws its values from their prior."""
        assert self._parent
        parameters, known = (
            self.parameters,
            {label: i for i, label in enumerate(self._parent.parameters.labels)},
        )
        kept = np.array([label in known for label in parameters.labels])
        carried = np.tile(parameters.start, (len(points), 1))
        carried[:, kept] = points[:, [known[label] for label in parameters.labels if label in known]]
        return parameters.renew(carried, ~kept, rng)
