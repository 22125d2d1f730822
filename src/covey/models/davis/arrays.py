"""The array type of the Davis modules, which import nothing else of Covey's, like any user's model."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
