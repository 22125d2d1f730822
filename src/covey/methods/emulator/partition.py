"""A binary tree of cells over the inputs, split where the outputs change their character."""

import numpy as np

from covey.problem.arrays import Indices, Mask, Matrix, Vector, record

CUTS = (0.25, 0.37, 0.5, 0.63, 0.75)  # the shares of a cell's runs that may go to one side
MOST_AXES = 8  # that are tried, besides the directions that the runs suggest


@record
class Partition:
    normals: Matrix  # (cut, input)
    offsets: Vector  # (cut,)
    sides: Matrix  # (cell, cut): 1 or -1 for the side of each cut that bounds the cell, and otherwise 0

    def cells(self, inputs: Matrix) -> Indices:
        if not len(self.offsets):
            return np.zeros(len(inputs), np.intp)
        agreed = np.where(inputs @ self.normals.T > self.offsets, 1.0, -1.0) @ self.sides.T
        return np.asarray((agreed - abs(self.sides).sum(axis=1)).argmax(axis=1))

    def split(self, cell: int, normal: Vector, offset: float) -> "Partition":
        """The cell keeps its lower side. Its upper side is a new cell, the last."""
        sides = np.pad(np.vstack([self.sides, self.sides[cell]]), ((0, 0), (0, 1)))
        sides[cell, -1], sides[-1, -1] = -1, 1
        return Partition(np.vstack([self.normals, normal]), np.append(self.offsets, offset), sides)


def whole(inputs: int) -> Partition:
    return Partition(np.zeros((0, inputs)), np.zeros(0), np.zeros((1, 0)))


def _unexplained(design: Matrix, outputs: Matrix, rows: Mask) -> float:
    """Minus the log likelihood of a linear fit to these rows, roughly."""
    x, y = design[rows], outputs[rows]
    misfit = y - x @ np.linalg.lstsq(x, y)[0]
    return float(len(x) * np.log((misfit**2).sum() / max(len(x) - x.shape[1], 1) + 1e-4))


def best_cut(inputs: Matrix, outputs: Matrix, weights: Vector, metric: Matrix) -> tuple[Vector, float] | None:
    """The plane on either side of which the outputs are most nearly linear, as in a treed regression.

    `inputs @ metric` is the scale on which the outputs vary equally in all directions.
    """
    centred = inputs - np.average(inputs, 0, weights)
    scaled = centred @ metric
    design, outputs = (
        np.column_stack([np.ones(len(inputs)), centred]) * weights[:, None],
        outputs * weights[:, None],
    )
    slopes = np.linalg.lstsq(design, outputs)[0][1:]
    busiest = np.argsort(-centred.std(axis=0) * np.linalg.norm(metric, axis=1))[:MOST_AXES]
    normals = [
        *np.eye(inputs.shape[1])[busiest],
        *(metric @ np.linalg.eigh(scaled.T @ scaled)[1][:, -2:]).T,
        np.linalg.eigh(slopes @ slopes.T)[1][:, -1],
    ]
    best, least = None, np.inf
    for normal in normals:
        along = inputs @ normal
        for offset in np.quantile(along, CUTS, method="midpoint"):
            # Runs that differ only in another input must not be parted by rounding.
            offset = (
                along[along <= offset + 1e-12 * abs(offset)].max()
                + along[along > offset + 1e-12 * abs(offset)].min(initial=np.inf)
            ) / 2
            if 0.15 < (upper := along > offset).mean() < 0.85:
                cost = _unexplained(design, outputs, upper) + _unexplained(design, outputs, ~upper)
                best, least = ((normal, float(offset)), cost) if cost < least else (best, least)
    return best
