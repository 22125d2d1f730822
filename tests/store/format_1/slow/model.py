import os
import time

import numpy as np


def predict(theta, x):
    time.sleep(float(os.environ.get("NAP", 0)))
    left = theta["size"] * np.exp(-theta["rate"] * x["t"])
    return {"left": left, "gone": theta["size"] - left}
