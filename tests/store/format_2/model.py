import numpy as np


def predict(theta, x):
    return theta["size"] * np.exp(-theta["rate"] * x["t"])
