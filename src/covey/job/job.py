"""A validated job: its problem, its experiments and its settings."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from covey.errors import InputError
from covey.job.experiment import Experiment
from covey.job.functions import Loader
from covey.job.keys import validate
from covey.job.observations import Observer, at, positive_names
from covey.job.parameters import check_name, read_parameters
from covey.job.schema import ExperimentKeys, JobKeys
from covey.job.settings import default_chains, read_settings, seconds
from covey.job.simulator import Simulator, share
from covey.job.simulator_keys import SimulatorLoader, resolved
from covey.job.tables.table import Table, read_table, table_from
from covey.methods.mcmc.state import Settings
from covey.methods.registry import METHODS
from covey.problem.noise import Term
from covey.problem.posterior import Problem


def _plain(value: Any, path: tuple[str, ...] = ()) -> Any:
    """A Python caller's tuples, paths and NumPy values, as TOML would give them."""
    if len(path) == 3 and path[0] in ("experiments", "simulators") and path[2] in ("data", "model"):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, PathLike) else value


class Job:
    """A calibration, given by the keys of a job file as keyword arguments.

    An experiment's `model` may be a callable, and its `data` a DataFrame or a mapping of arrays.
    Paths are relative to `folder`. Bad input raises InputError.
    """

    def __init__(self, name: str = "job", folder: str | PathLike[str] = ".", /, **keys: Any) -> None:
        self.name = name
        self.folder = Path(folder).absolute()
        self.text = ""  # of the job file, if there is one
        self.keys = resolved(validate(JobKeys, _plain(keys), name), name)
        self.methods = [method for method in METHODS if method in self.keys.methods]
        self.max_evaluations = int(self.keys.max_evaluations) if self.keys.max_evaluations else None
        self.max_time = seconds(self.keys.max_time, f"{name}: max_time")
        if not self.keys.experiments:
            raise InputError(f"{name}: experiments: there are none. Add an [experiments.NAME] table.")

        noises = [noise for each in self.keys.experiments.values() for noise in each.observe.values()]
        positive = {
            name.split("[")[0] for noise in noises for name in positive_names(noise) if "[" not in name
        }
        self.parameters, self.fixed = read_parameters(
            self.keys.parameters, self.keys.correlations, positive, name
        )
        self._terms: list[Term] = []
        self.noise_names = frozenset(positive)
        loader = SimulatorLoader(name, Loader(self.folder), self.noise_names)
        self.simulators = share([self._simulator(*item, loader) for item in self.keys.experiments.items()])
        self.neighbours = dict(loader.loader.neighbours)  # modules beside the models
        self.problem = self._problem()
        self.settings(seed=0, chains=default_chains(self.keys.mcmc, ranks=1))

    @property
    def experiments(self) -> list[Experiment]:
        """In the order of the problem's outputs."""
        return sorted(
            (e for simulator in self.simulators for e in simulator.experiments), key=lambda e: e.first
        )

    def simulator_of(self, experiment: Experiment) -> Simulator:
        return next(simulator for simulator in self.simulators if experiment in simulator.experiments)

    def settings(self, seed: int, chains: int) -> Settings:
        return read_settings(self.keys.mcmc, self.problem, seed, chains, f"{self.name}: mcmc")

    def options(self, method: str) -> Any:
        """The method's own table."""
        return METHODS[method].options(**dict(getattr(self.keys, method, ())))

    def _table(self, keys: ExperimentKeys, name: str) -> Table:
        if isinstance(keys.data, str | PathLike):
            return read_table(self.folder / keys.data, keys.columns)
        if not hasattr(keys.data, "keys"):
            raise InputError("must be a file's name, or a table of named columns.")
        return table_from(keys.data, f'the data of "{name}"', keys.columns)

    def _simulator(self, name: str, keys: ExperimentKeys, loader: SimulatorLoader) -> Simulator:
        """An experiment's terms of the likelihood, and the simulator that would feed it alone."""
        place = f"{self.name}: experiments.{name}"
        check_name(name, place)
        with at(f"{place}.data"):
            table = self._table(keys, name)
        for key in keys.constants.keys() & self.keys.parameters.keys():
            raise InputError(f'{place}.constants.{key}: "{key}" is already a parameter.')
        own = {
            key: np.array(v, float) if isinstance(v, list) else float(v) for key, v in keys.constants.items()
        }
        constants = self.fixed | own
        if not keys.observe:
            raise InputError(f"{place}.observe: name at least one observed column.")
        observer, observed = Observer(name, table, self.parameters, constants, self.folder), {}
        first = self._terms[-1].span.stop if self._terms else 0
        for column, noise in keys.observe.items():
            with at(f"{place}.observe.{column}"):
                self._terms.append(
                    observer.term(column, noise, self._terms[-1].span.stop if self._terms else 0)
                )
            observed[column] = self._terms[-1].rows

        spans = self.parameters.spans
        free = {b.name: spans[b.name] if b.vector else spans[b.name].start for b in self.parameters.blocks}
        return loader.load(keys, Experiment(name, place, table, observed, first, constants), free)

    def _problem(self) -> Problem:
        """Noise parameters are taken not to affect a Python model. The check before a run tests that."""
        noise, modelled = np.zeros((2, self.parameters.size), bool)
        noise[[index for term in self._terms for index in term.parameters]] = True
        for simulator in self.simulators:
            modelled |= simulator.sees(self.parameters.size) & (~noise | simulator.declared)
        for block in self.parameters.blocks:
            if not (noise | modelled)[self.parameters.spans[block.name]].any():
                raise InputError(
                    f"{self.name}: parameters.{block.name}: is not used by any model, template or noise. "
                    "Use it, fix it with a value, or remove it."
                )
        return Problem(self.parameters, self._terms, modelled, all(s.vectorized for s in self.simulators))


def load_job(path: str | PathLike[str], overrides: Mapping[str, Any] | None = None) -> Job:
    """Read a TOML job file. `overrides` replaces dotted keys, as in {"mcmc.target_ess": 4000}."""
    path = Path(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        keys = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = " It has a no-break space: retype it as an ordinary one." * ("\xa0" in text)
        raise InputError(f"{path}: is not valid TOML: {error}.{hint}") from None
    for dotted, value in (overrides or {}).items():
        *parents, last = dotted.split(".")
        table = keys
        for parent in parents:
            table = table.setdefault(parent, {})
            if not isinstance(table, dict):
                raise InputError(f'{path.name}: cannot set {dotted}, because "{parent}" is not a table.')
        table[last] = value
        text += f"\n# overridden: {dotted} = {' '.join(repr(value).split()):.200}"
    job = Job(path.name, path.parent, **keys)
    job.text = text
    return job
