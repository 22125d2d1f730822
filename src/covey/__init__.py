"""Bayesian calibration of expensive simulators.

The names here are imported on first use, so that the command line and Dask's workers start quickly.
"""

from typing import TYPE_CHECKING, Any

from covey.errors import CoveyError, InputError, StoreError
from covey.version import __version__

if TYPE_CHECKING:
    from covey.api import run
    from covey.job.job import Job, load_job
    from covey.report.comparison import compare
    from covey.report.result import Result, load_result
    from covey.runner.predict import predict

__all__ = [
    "CoveyError",
    "InputError",
    "Job",
    "Result",
    "StoreError",
    "__version__",
    "compare",
    "load_job",
    "load_result",
    "predict",
    "run",
]

_HOMES = {
    "Job": "job.job",
    "compare": "report.comparison",
    "load_job": "job.job",
    "Result": "report.result",
    "load_result": "report.result",
    "predict": "runner.predict",
    "run": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'covey' has no attribute '{name}'")
    from covey.parallel.launch import load

    return getattr(load(f"covey.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
