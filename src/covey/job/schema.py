"""The keys of a job file."""

from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, create_model

from covey.job.dask_keys import DaskKeys
from covey.job.keys import Count, Keys, Number, Positive
from covey.job.program import ProgramKeys
from covey.methods.protocol import NoOptions
from covey.methods.registry import METHODS

MOST_PARAMETERS = 1000
MOST_CHAINS = 4096

Numbers = Number | list[Number]  # a list gives one value for each element of a vector
Bounds = float | list[float]
Steps = Annotated[int, Field(ge=0)]
RunCount = Annotated[float, Field(ge=1, le=1e15)]
if TYPE_CHECKING:
    MethodName = str
else:
    MethodName = Literal[*METHODS]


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
    cores: Count | None = None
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
    max_evaluations: RunCount | None = None
    steps: Count | None = None
    burn_in: Steps | None = None
    tune_in: Steps | None = None
    delay: Steps | None = None
    thin: Count | None = None
    proposal_sd: dict[str, Positive | list[Positive]] | None = None
    proposal_scale: Positive | None = None


class OutputKeys(Keys):
    check_gaussians: bool | None = None  # by default, only beside MCMC
    log_likelihood: bool = False
    posterior_predictive: bool = False


def _table_of(options: type[Any]) -> tuple[Any, Any]:
    keys: dict[str, Any] = {field.name: (field.type, field.default) for field in fields(options)}
    table = create_model(options.__name__, __base__=Keys, **keys)
    return table, Field(default_factory=table)


if TYPE_CHECKING:
    MethodTables = Keys
else:
    _tables = {name: _table_of(m.options) for name, m in METHODS.items() if m.options is not NoOptions}
    MethodTables = create_model("MethodTables", __base__=Keys, **_tables)


class JobKeys(MethodTables):
    title: str = ""
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    methods: list[MethodName] = Field(default=["mcmc"], min_length=1)
    max_evaluations: RunCount | None = None
    max_time: Positive | str | None = None
    max_outage: Positive | str | None = None
    parameters: dict[str, ParameterKeys]
    correlations: list[CorrelationKeys] = Field(default_factory=list)
    simulators: dict[str, SimulatorKeys] = Field(default_factory=dict)
    experiments: dict[str, ExperimentKeys]
    mcmc: McmcKeys = Field(default_factory=McmcKeys)
    output: OutputKeys = Field(default_factory=OutputKeys)
    dask: DaskKeys | None = None
