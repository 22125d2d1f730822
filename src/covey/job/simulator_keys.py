"""The keys that say how to run a model, whether an experiment holds them or names a simulator that does."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from covey.errors import InputError, listing, suggest
from covey.job.experiment import Experiment
from covey.job.functions import Function, Loader, digest_of
from covey.job.observations import at, positive_names
from covey.job.parameters import check_name
from covey.job.program import Program, load_program
from covey.job.program_keys import READING_KEYS, ProgramKeys
from covey.job.reading import load_match, load_reading
from covey.job.schema import ExperimentKeys, JobKeys, SimulatorKeys
from covey.job.simulator import RUN_SEED, Simulator


def no_model(theta: Any, x: Any) -> NoReturn:
    """Stands for the model of a simulator that has only a table of past runs."""
    raise InputError("there is none, but only a table of past runs, so no new run can be made.")


def resolved(keys: JobKeys, job: str) -> JobKeys:
    """The same job, in which each experiment also holds the keys of the simulator that it names."""
    experiments = {
        name: _with_simulator(own, keys.simulators, f"{job}: experiments.{name}")
        for name, own in keys.experiments.items()
    }
    for name in keys.simulators:
        check_name(name, f"{job}: simulators.{name}")
        if all(own.simulator != name for own in experiments.values()):
            raise InputError(
                f'{job}: simulators.{name}: no experiment names it. Add simulator = "{name}" to one, '
                "or remove it."
            )
    return keys.model_copy(update={"experiments": experiments})


def _with_simulator(own: ExperimentKeys, known: Mapping[str, SimulatorKeys], place: str) -> ExperimentKeys:
    if own.simulator is None:
        return own
    if own.simulator not in known:
        hint = suggest(own.simulator, known) or f" The job's simulators are {listing(known)}." * bool(known)
        raise InputError(f"{place}.simulator: there is no [simulators.{own.simulator}].{hint}")
    shared = known[own.simulator]
    for key in sorted(
        own.model_fields_set & SimulatorKeys.model_fields.keys() - {"constants", *READING_KEYS}
    ):
        raise InputError(
            f"{place}.{key}: says how to run the model, so it belongs in [simulators.{own.simulator}]."
        )
    inherited = {key: getattr(shared, key) for key in shared.model_fields_set - own.model_fields_set}
    return own.model_copy(update=inherited | {"constants": shared.constants | own.constants})


@dataclass(frozen=True)
class SimulatorLoader:
    job: str  # its name
    loader: Loader
    noise_names: frozenset[str]  # all that the job's noise refers to

    def load(
        self, keys: ExperimentKeys, experiment: Experiment, free: Mapping[str, int | slice]
    ) -> Simulator:
        """The simulator of one experiment alone. `free` has the parameters in its scope."""
        name = (
            f"simulators.{keys.simulator}"
            if keys.simulator
            else experiment.place.removeprefix(f"{self.job}: ")
        )
        place, constants = f"{self.job}: {name}", experiment.constants
        if keys.uses is not None:
            for used in keys.uses:
                if used not in free and used not in constants:
                    raise InputError(f'{place}.uses: there is no parameter "{used}".{suggest(used, free)}')
            free = {key: where for key, where in free.items() if key in keys.uses}
            constants = {k: value for k, value in constants.items() if k in keys.uses or k in keys.constants}

        model: Function | Program
        is_program = keys.command is not None or keys.steps is not None
        experiment = replace(
            experiment, match=load_match(keys, experiment.place, experiment.table, experiment.observed)
        )
        if keys.stochastic and RUN_SEED in (*free, *constants, *experiment.table.names):
            raise InputError(
                f'{place}.stochastic: gives each run "{RUN_SEED}", so rename what has that name.'
            )
        past_only = keys.runs is not None and keys.model is None and not is_program
        if (keys.model is not None) == is_program and not past_only:
            also = "" if keys.simulator else ', or name a "simulator"'
            raise InputError(f'{place}: give either a Python "model" or a "command" (or "steps"){also}.')
        if not is_program:
            for key in sorted(keys.model_fields_set & ProgramKeys.model_fields.keys() - {"match"}):
                where = experiment.place if key in READING_KEYS else place
                raise InputError(f'{where}.{key}: applies only to a "command", not to a Python "model".')
            with at(f"{place}.model"):
                model, source, files = self.loader.load(keys.model) if not past_only else (no_model, "", ())
            read_as = source if keys.match is None else digest_of(source, repr(experiment.match))
            experiment = replace(experiment, constants=constants, source=read_as)
        else:
            if keys.vectorized:
                raise InputError(f'{place}.vectorized: applies only to a Python "model".')
            sizes = {key: w.stop - w.start if isinstance(w, slice) else None for key, w in free.items()}
            sizes |= {key: None if isinstance(v, float) else len(v) for key, v in constants.items()}
            sizes |= {RUN_SEED: None} if keys.stochastic else {}
            reading = load_reading(keys, experiment.place, experiment.table, list(experiment.observed))
            model = load_program(keys, self.loader.folder, place, experiment.table, sizes, free)
            experiment = replace(experiment, constants=constants, reading=reading, source=model.source)
            source, files = model.code, ()
            free = {key: where for key, where in free.items() if key in model.reads}
            constants = {key: value for key, value in constants.items() if key in model.reads}

        declared = keys.uses is not None or is_program
        read = sorted(key for key in constants if declared or key not in self.noise_names)
        errors = {column for noise in keys.observe.values() for column in positive_names(noise)}
        return Simulator(
            name, place, model, experiment.table, free, constants, (experiment,),
            vectorized=keys.vectorized, nan_is_infeasible=keys.nan == "infeasible",
            timeout=keys.timeout, retries=keys.retries, cores=keys.cores, stochastic=keys.stochastic,
            declared=declared,
            code=digest_of(source, *read, *(constants[key] for key in read)),
            measured=frozenset({*experiment.observed, *errors}), files=files,
        )  # fmt: skip
