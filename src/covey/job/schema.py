"""The keys of a job file."""

from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, create_model

from covey.job.dask_keys import DaskKeys
from covey.job.keys import Count, Keys, Positive
from covey.job.program_keys import ProgramKeys
from covey.job.statistical_keys import CorrelationKeys, NoiseKeys, Numbers, ParameterKeys
from covey.methods.protocol import NoOptions
from covey.methods.registry import METHODS

MOST_CHAINS = 4096

Steps = Annotated[int, Field(ge=0)]
RunCount = Annotated[float, Field(ge=1, le=1e15)]
if TYPE_CHECKING:
    MethodName = str
else:
    MethodName = Literal[*METHODS]


class SimulatorKeys(ProgramKeys):
    model: Any = None
    runs: Any = None  # a table of past runs
    stochastic: bool = False
    vectorized: bool = False
    uses: list[str] | None = None
    constants: dict[str, Numbers] = Field(default_factory=dict)
    nan: Literal["failure", "infeasible"] = "failure"
    timeout: Positive | None = None
    cores: Count | None = None
    retries: Annotated[int, Field(ge=0, le=100)] = 0


class ExperimentKeys(SimulatorKeys):
    data: Any = None
    group: str | None = None
    each: Any = None
    holdout: list[str | int] = Field(default_factory=list)
    columns: dict[str, str] | list[str] | None = None
    units: dict[str, str] = Field(default_factory=dict)
    plot_against: str | None = None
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
    constraints: list[str] = Field(default_factory=list)
    derived: dict[str, Any] = Field(default_factory=dict)
    simulators: dict[str, SimulatorKeys] = Field(default_factory=dict)
    experiments: dict[str, ExperimentKeys]
    mcmc: McmcKeys = Field(default_factory=McmcKeys)
    output: OutputKeys = Field(default_factory=OutputKeys)
    dask: DaskKeys | None = None
