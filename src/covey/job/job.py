"""A validated job: its problem, its experiments and its settings."""

import tomllib
from collections.abc import Mapping
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from covey.errors import InputError
from covey.job.derived import read_derived
from covey.job.experiment import Experiment
from covey.job.functions import Loader
from covey.job.keys import validate
from covey.job.members import Dataset, read_dataset
from covey.job.places import at, check_name
from covey.job.schema import JobKeys
from covey.job.settings import default_chains, read_settings, seconds
from covey.job.simulator import Simulator
from covey.job.simulator_keys import no_model, resolved
from covey.job.statement import Statement, with_default_priors
from covey.job.tables.table import Table, read_table, table_from
from covey.methods.mcmc.state import Settings
from covey.methods.registry import METHODS

GIVEN_AS_THEY_ARE = ("data", "each", "model", "runs")
WITHOUT_A_MODEL = ("prior", "emulator")


def _plain(value: Any, path: tuple[str, ...] = ()) -> Any:
    """A Python caller's tuples, paths and NumPy values, as TOML would give them."""
    if len(path) == 3 and path[0] in ("experiments", "simulators") and path[2] in GIVEN_AS_THEY_ARE:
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
        self.max_outage = seconds(self.keys.max_outage, f"{name}: max_outage")
        self.seed = self.keys.seed  # that stochastic models' seeds come from
        if not self.keys.experiments:
            raise InputError(f"{name}: experiments: there are none. Add an [experiments.NAME] table.")

        self.held_out: Job | None = None
        self.datasets = {key: self._dataset(key) for key in self.keys.experiments}
        self.keys, loader = with_default_priors(self.keys, self.datasets, name), Loader(self.folder)
        self._adopt(Statement(name, self.keys, self.datasets, loader))
        self.run_tables = self._run_tables()
        self.derived = read_derived(self.keys, self.parameters, self.fixed, loader, name)
        self.neighbours = dict(loader.neighbours)  # modules beside the models
        self.held_out = self._held_out()
        self.settings(seed=0, chains=default_chains(self.keys.mcmc, ranks=1))

    @property
    def experiments(self) -> list[Experiment]:
        """In the order of the problem's outputs. One that has members is here once, with all their rows."""
        fed = (each for simulator in self.simulators for each in simulator.experiments)
        return sorted(
            {self.statement.wholes.get(each.member_of, each) for each in fed}, key=lambda each: each.first
        )

    def simulator_of(self, experiment: Experiment) -> Simulator:
        """Of an experiment that has members, the first one's."""
        return next(
            simulator
            for simulator in self.simulators
            if any(fed is experiment or fed.member_of == experiment.name for fed in simulator.experiments)
        )

    def settings(self, seed: int, chains: int) -> Settings:
        return read_settings(self.keys.mcmc, self.problem, seed, chains, f"{self.name}: mcmc")

    def options(self, method: str) -> Any:
        """The method's own table."""
        return METHODS[method].options(**dict(getattr(self.keys, method, ())))

    def _dataset(self, name: str) -> Dataset:
        place = f"{self.name}: experiments.{name}"
        check_name(name, place)
        return read_dataset(self.keys.experiments[name], self.folder, name, place)

    def _adopt(self, statement: Statement) -> None:
        self.statement, self.datasets, self.problem = statement, statement.datasets, statement.problem
        self.parameters, self.fixed, self.simulators = (
            statement.parameters,
            statement.fixed,
            statement.simulators,
        )
        self.noise_names = statement.noise_names
        self.simulators = self.seeded(self.seed or 0).simulators
        self.problem.runnable = all(simulator.model is not no_model for simulator in self.simulators)

    def seeded(self, seed: int) -> "Job":
        """The same job, once its result's seed is known."""
        other = copy(self)
        other.seed, modelled = seed, self.problem.modelled
        other.simulators = [simulator.seeded(seed, modelled) for simulator in self.simulators]
        other.held_out = self.held_out and self.held_out.seeded(seed)
        return other

    def _run_tables(self) -> dict[str, Table]:
        """For each experiment whose simulator has a table of past runs."""
        tables, read = {}, dict[int, Table]()
        for name, keys in self.keys.experiments.items():
            place = f"simulators.{keys.simulator}" if keys.simulator else f"experiments.{name}"
            with at(f"{self.name}: {place}.runs"):
                if isinstance(keys.runs, str | PathLike):
                    tables[name] = read.get(id(keys.runs)) or read_table(self.folder / keys.runs)
                    read[id(keys.runs)] = tables[name]
                elif hasattr(keys.runs, "keys"):
                    tables[name] = table_from(keys.runs, "the table of runs")
                elif keys.runs is not None:
                    raise InputError("must be a file's name, or a table of named columns.")
        for method in (
            name for name in self.methods if not self.problem.runnable and name not in WITHOUT_A_MODEL
        ):
            raise InputError(
                f'{self.name}: methods: "{method}" must run the model, but there is only a table of past '
                'runs. Set methods = ["emulator"], or give the model too.'
            )
        return tables

    def for_members(self, datasets: Mapping[str, Dataset]) -> "Job":
        """A job that runs these experiments alone, with other members. `statement.carry` gives its points."""
        other = copy(self)
        other._adopt(self.statement.for_members(datasets))
        other.held_out = None
        return other

    def _held_out(self) -> "Job | None":
        held = {
            name: data.swapped()
            for name, data in self.datasets.items()
            if len(data.fitted) < len(data.members)
        }
        other = self.for_members(held) if held else None
        if other and not other.simulators:
            raise InputError(
                f"{self.name}: experiments.{next(iter(held))}.holdout: those members have no observations."
            )
        return other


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
