"""The keys of a job file."""

from typing import Annotated, Any, Literal

from pydantic import Field

from covey.job.dask_keys import DaskKeys
from covey.job.keys import Count, Keys, Number, Positive
from covey.job.program import ProgramKeys

MOST_PARAMETERS = 1000
MOST_CHAINS = 4096

Numbers = Number | list[Number]  # a list gives one value for each element of a vector
Bounds = float | list[float]
Steps = Annotated[int, Field(ge=0)]
Method = Literal["vbayes", "sqp", "mcmc"]


class ParameterKeys(Keys):
    prior: str | None = None
    value: Numbers | None = None
    size: Annotated[int, Field(ge=1, le=MOST_PARAMETERS)] | None = None
    unit: str = ""
    start: Numbers | None = None
    lower: Bounds | None = None
    upper: Bounds | None = None
    mean: Numbers | None = None
    sd: Numbers | None = None
    mu: Numbers | None = None
    sigma: Numbers | None = None
    loc: Numbers | None = None
    scale: Numbers | None = None
    df: Numbers | None = None
    shape: Numbers | None = None
    a: Numbers | None = None
    b: Numbers | None = None


class CorrelationKeys(Keys):
    parameters: list[str]
    matrix: list[list[Number]]


class NoiseKeys(Keys):
    sd: Positive | str | None = None
    relative: Positive | str | None = None
    covariance: Any = None
    scale: Literal["linear", "log"] = "linear"
    factor: str | None = None
    offset: str | None = None
    gain: str | None = None
    df: Positive | str | None = None


class SimulatorKeys(ProgramKeys):
    model: Any = None
    vectorized: bool = False
    uses: list[str] | None = None
    constants: dict[str, Numbers] = Field(default_factory=dict)
    nan: Literal["failure", "infeasible"] = "failure"
    timeout: Positive | None = None
    retries: Annotated[int, Field(ge=0, le=100)] = 0


class ExperimentKeys(SimulatorKeys):
    data: Any
    columns: dict[str, str] | list[str] | None = None
    simulator: str | None = None
    observe: dict[str, NoiseKeys]


class McmcKeys(Keys):
    sampler: Literal["auto", "metropolis", "transport", "surrogate"] = "auto"
    chains: Annotated[int, Field(ge=1, le=MOST_CHAINS)] | None = None
    perturbation: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0.5
    target_ess: Annotated[float, Field(ge=1, le=1e8)] = 1000
    max_evaluations: Annotated[float, Field(ge=1, le=1e15)] | None = None
    steps: Count | None = None
    burn_in: Steps | None = None
    tune_in: Steps | None = None
    delay: Steps | None = None
    thin: Count | None = None
    proposal_sd: dict[str, Positive | list[Positive]] | None = None
    proposal_scale: Positive | None = None


class OutputKeys(Keys):
    check_gaussians: bool = False
    log_likelihood: bool = False
    posterior_predictive: bool = False


class JobKeys(Keys):
    title: str = ""
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    methods: list[Method] = Field(default=["mcmc"], min_length=1)
    max_time: Positive | str | None = None
    parameters: dict[str, ParameterKeys]
    correlations: list[CorrelationKeys] = Field(default_factory=list)
    simulators: dict[str, SimulatorKeys] = Field(default_factory=dict)
    experiments: dict[str, ExperimentKeys]
    mcmc: McmcKeys = Field(default_factory=McmcKeys)
    output: OutputKeys = Field(default_factory=OutputKeys)
    dask: DaskKeys | None = None
