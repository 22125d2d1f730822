"""A validated job: its problem, its experiments and its settings."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, get_args

import numpy as np

from covey.errors import InputError, suggest
from covey.job.experiment import Experiment, Function
from covey.job.functions import Loader
from covey.job.keys import validate
from covey.job.observations import Observer, at, positive_names
from covey.job.parameters import check_name, read_parameters
from covey.job.program import Program, ProgramKeys, load_program
from covey.job.schema import ExperimentKeys, JobKeys, Method
from covey.job.settings import default_chains, read_settings, seconds
from covey.job.tables.table import Table, read_table, table_from
from covey.methods.mcmc.state import Settings
from covey.problem.noise import Term
from covey.problem.posterior import Problem


def _plain(value: Any, path: tuple[str, ...] = ()) -> Any:
    """A Python caller's tuples, paths and NumPy values, as TOML would give them."""
    if len(path) == 3 and path[0] == "experiments" and path[2] in ("data", "model"):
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
        self.keys = validate(JobKeys, _plain(keys), name)
        self.methods = [method for method in get_args(Method) if method in self.keys.methods]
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
        loader = Loader(self.folder)
        self.experiments = [self._experiment(*item, loader) for item in self.keys.experiments.items()]
        self.neighbours = dict(loader.neighbours)  # modules beside the models
        self.problem = self._problem()
        self.settings(seed=0, chains=default_chains(self.keys.mcmc, ranks=1))

    def settings(self, seed: int, chains: int) -> Settings:
        return read_settings(self.keys.mcmc, self.problem, seed, chains, f"{self.name}: mcmc")

    def _table(self, keys: ExperimentKeys, name: str) -> Table:
        if isinstance(keys.data, str | PathLike):
            return read_table(self.folder / keys.data, keys.columns)
        if not hasattr(keys.data, "keys"):
            raise InputError("must be a file's name, or a table of named columns.")
        return table_from(keys.data, f'the data of "{name}"', keys.columns)

    def _experiment(self, name: str, keys: ExperimentKeys, loader: Loader) -> Experiment:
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
        for column, noise in keys.observe.items():
            with at(f"{place}.observe.{column}"):
                self._terms.append(
                    observer.term(column, noise, self._terms[-1].span.stop if self._terms else 0)
                )
            observed[column] = self._terms[-1].rows

        spans = self.parameters.spans
        free = {b.name: spans[b.name] if b.vector else spans[b.name].start for b in self.parameters.blocks}
        if keys.uses is not None:
            for used in keys.uses:
                if used not in free and used not in constants:
                    raise InputError(f'{place}.uses: there is no parameter "{used}".{suggest(used, free)}')
            free = {key: where for key, where in free.items() if key in keys.uses}
            constants = {key: value for key, value in constants.items() if key in keys.uses or key in own}

        model: Function | Program
        if (keys.model is None) == (keys.command is None):
            raise InputError(f'{place}: give either a Python "model" or a "command".')
        if keys.command is None:
            for key in sorted(keys.model_fields_set & ProgramKeys.model_fields.keys()):
                raise InputError(f'{place}.{key}: applies only to a "command", not to a Python "model".')
            with at(f"{place}.model"):
                model, source, files = loader.load(keys.model)
        else:
            if keys.vectorized:
                raise InputError(f'{place}.vectorized: applies only to a Python "model".')
            sizes = {key: w.stop - w.start if isinstance(w, slice) else None for key, w in free.items()}
            sizes |= {
                key: None if isinstance(value, float) else len(value) for key, value in constants.items()
            }
            model = load_program(keys, self.folder, place, table, sizes, free)
            source, files = model.source, ()
            free = {key: where for key, where in free.items() if key in model.reads}
        infeasible = keys.nan == "infeasible"
        return Experiment(
            name, place, table, model, free, constants, observed,
            keys.vectorized, infeasible, keys.timeout, keys.retries, source, files,
        )  # fmt: skip

    def _problem(self) -> Problem:
        """Noise parameters are taken not to affect a Python model. The check before a run tests that."""
        noise, modelled = np.zeros((2, self.parameters.size), bool)
        noise[[index for term in self._terms for index in term.parameters]] = True
        for experiment, keys in zip(self.experiments, self.keys.experiments.values(), strict=True):
            for where in experiment.free.values():
                modelled[where] |= ~noise[where] | (keys.uses is not None or keys.command is not None)
        for block in self.parameters.blocks:
            if not (noise | modelled)[self.parameters.spans[block.name]].any():
                raise InputError(
                    f"{self.name}: parameters.{block.name}: is not used by any model, template or noise. "
                    "Use it, fix it with a value, or remove it."
                )
        return Problem(self.parameters, self._terms, modelled, all(e.vectorized for e in self.experiments))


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
