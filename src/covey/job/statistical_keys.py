"""The keys that state priors and error models."""

from typing import Annotated, Any, Literal

from pydantic import Field

from covey.job.keys import Keys, Number, Positive

MOST_PARAMETERS = 1000

Numbers = Number | list[Number]  # a list gives one value for each element of a vector
Argument = Number | list[Number] | str | None  # text names a parameter
Bound = float | list[float] | str | None
Kernel = Literal["exponential", "matern32", "matern52", "gaussian"]


class FieldKeys(Keys):
    points: str | list[Number] | list[list[Number]]
    columns: list[str] | None = None
    kernel: Kernel = "exponential"
    length: Positive | str


class ParameterKeys(Keys):
    prior: str | None = None
    value: Numbers | None = None
    size: Annotated[int, Field(ge=1, le=MOST_PARAMETERS)] | None = None
    per: str | None = None
    field: FieldKeys | None = None
    unit: str = ""
    start: Numbers | None = None
    lower: Bound = None
    upper: Bound = None
    mean: Argument = None
    sd: Argument = None
    mu: Argument = None
    sigma: Argument = None
    loc: Argument = None
    scale: Argument = None
    df: Argument = None
    shape: Argument = None
    a: Argument = None
    b: Argument = None


class CorrelationKeys(Keys):
    parameters: list[str]
    matrix: list[list[Number]] | str


class DiscrepancyKeys(Keys):
    along: str
    sd: Positive | str | None = None
    length: Positive | str | None = None
    kernel: Kernel = "exponential"


class NoiseKeys(Keys):
    sd: Positive | str | None = None
    relative: Positive | str | None = None
    covariance: Any = None
    scale: Literal["linear", "log"] = "linear"
    factor: str | None = None
    offset: str | None = None
    gain: str | None = None
    df: Positive | str | None = None
    discrepancy: DiscrepancyKeys | None = None
    log_likelihood: Any = None
    uses: list[str] | None = None
    vectorized: bool = False
