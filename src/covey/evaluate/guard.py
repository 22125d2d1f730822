"""An experiment's model, with its timeout and retries."""

from pathlib import Path

from covey.evaluate.function import FunctionModel
from covey.evaluate.model import Model
from covey.job.experiment import Experiment
from covey.job.program import Program


def build_model(experiment: Experiment, failures: Path | None, isolate: bool = False) -> Model:
    if isinstance(experiment.model, Program) or isolate or experiment.timeout or experiment.retries:
        raise NotImplementedError("models outside Covey's process")
    return FunctionModel(experiment)
