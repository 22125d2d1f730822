"""What decides a simulator's outputs, kept with its runs so that another job can tell if they serve it."""

from dataclasses import field

import numpy as np

from covey.job.program import Program
from covey.job.simulator import Simulator
from covey.problem.arrays import Indices, Vector, record
from covey.simulators.recording import key_of


@record(name="simulator")
class Signature:
    key: str
    name: str  # as in "simulators.beam"
    experiments: tuple[str, ...]
    source: str  # a digest of its code, or of its command, templates and files
    free: dict[str, Indices]  # for each name that it is handed, the places in a point
    constants: dict[str, Vector]  # all but those of the noise
    inputs: dict[str, str] = field(default_factory=dict)  # a digest of each column that is not measured


def signature(simulator: Simulator, size: int, noise_names: frozenset[str]) -> Signature:
    model, experiments = simulator.model, simulator.experiments
    constants = {
        name: np.atleast_1d(value)
        for name, value in simulator.constants.items()
        if simulator.declared or name not in noise_names
    }
    return Signature(
        key_of(simulator),
        simulator.name,
        tuple(experiment.name for experiment in experiments),
        model.code if isinstance(model, Program) else experiments[0].source,
        {name: np.atleast_1d(np.arange(size)[where]) for name, where in simulator.free.items()},
        constants,
        dict(simulator.inputs),
    )
