"""The draws so far. Each rank holds its own chains; all ranks hold the small samples kept for plots."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from covey.methods.mcmc.diagnostics import Diagnostics, diagnose, tabulate
from covey.problem.arrays import Array, Indices, Matrix, Vector, record
from covey.problem.seams import Ensemble

TRACE_LENGTH = 400  # warm-up states kept for each chain, at most
TRACED_CHAINS = 16  # the first chains, whose warm-up is kept for the plots
OUTPUT_DRAWS = 800  # draws whose outputs are kept, at most, and at least half as many
OUTPUT_VALUES = 4_000_000  # fewer draws where there are many observations


@record
class Segment:
    """Consecutive draws of one chain, in the user's units."""

    draws: Matrix  # (draw, parameter)
    lp: Vector
    marked: Indices  # the draws that `History.marks` asked for
    outputs: Matrix  # (marked, observation)


class SegmentSummary(NamedTuple):
    """What ranks that do not hold a chain need of its segment."""

    length: int
    best: Vector  # the draw with the highest lp, then that lp
    marked: Matrix  # (mark, parameter + observation)


@record
class Samples:
    """All of the history but the kept draws themselves."""

    count: int = 0  # kept draws in each chain
    discards: int = 0  # how often kept draws were given up, to tune again
    best: Vector | None = None  # the kept draw with the highest lp, then that lp
    stride: int = 1  # outputs are kept for the first chains' draws 0, stride, 2 stride, ...
    marked: Array | None = None  # (chain, mark, parameter + observation): those draws, then their outputs
    warmed: int = 0  # warm-up steps of each chain
    trace: Array | None = None  # (chain, sample, parameter), from the warm-up
    trace_steps: Indices | None = None  # (sample,)
    phases: tuple[tuple[str, int], ...] = ()  # each warm-up phase, with the step at which it began


class History:
    """All methods but `hold` are collective: every rank calls them with every chain's values."""

    def __init__(self, ensemble: Ensemble, chains: int, parameters: int, observations: int) -> None:
        self._ensemble = ensemble
        self._chains, self._parameters = chains, parameters
        budget = min(OUTPUT_DRAWS, OUTPUT_VALUES // observations)
        self.marked_chains = min(chains, max(4, budget // 2))  # outputs are kept for these first ones only
        self._most_marks = max(2, budget // chains)
        self.samples = Samples()
        # For each chain that this rank holds, pieces of (draw, parameter + 1); lp comes last.
        self.pieces: dict[int, list[Matrix]] = {i: [] for i in range(chains) if ensemble.holds(i)}

    @property
    def count(self) -> int:
        return self.samples.count

    def _stride(self, count: int) -> int:
        stride = self.samples.stride
        while count > stride * self._most_marks:
            stride *= 2
        return stride

    def marks(self, draws: int, chain: int = 0) -> Indices:
        """Which of a chain's next `draws` should come with their model outputs."""
        stride = self._stride(self.count + draws)
        return np.arange(-self.count % stride, draws if chain < self.marked_chains else 0, stride)

    def hold(self, chain: int, segment: Segment) -> SegmentSummary:
        """For the chain's own task: its draws stay on this rank, and only the summary goes to `extend`."""
        piece = np.column_stack([segment.draws, segment.lp])
        if len(piece) and chain in self.pieces:
            self.pieces[chain].append(piece)
        best = piece[segment.lp.argmax()].copy() if len(piece) else np.empty(0)
        if chain >= self.marked_chains:
            return SegmentSummary(len(piece), best, np.empty((0, 0)))
        return SegmentSummary(len(piece), best, np.hstack([segment.draws[segment.marked], segment.outputs]))

    def extend(self, summaries: Sequence[SegmentSummary]) -> None:
        """Count in the segment that each chain has just held."""
        old, added = self.samples, summaries[0].length
        if not added:
            return
        bests = [best for best in (old.best, *(summary.best for summary in summaries)) if best is not None]
        stride = self._stride(old.count + added)
        marked = np.array([summary.marked for summary in summaries[: self.marked_chains]])
        if old.marked is not None:
            marked = np.concatenate([old.marked[: len(marked), :: stride // old.stride], marked], axis=1)
        best = max(bests, key=lambda draw: draw[-1])
        self.samples = replace(old, count=old.count + added, best=best, stride=stride, marked=marked)

    def keep(self, segments: Sequence[Segment]) -> None:
        """Add one segment to each chain's kept draws, where every rank has them all."""
        self.extend([self.hold(chain, segment) for chain, segment in enumerate(segments)])

    def discard(self) -> None:
        """Give up the kept draws, because the sampler will adapt again."""
        for pieces in self.pieces.values():
            pieces.clear()
        old = self.samples
        self.samples = replace(old, count=0, discards=old.discards + 1, best=None, stride=1, marked=None)

    def trace(self, phase: str, states: Array) -> None:
        """Note each chain's next warm-up states, (chain, step, parameter), for the trace plots."""
        old = self.samples
        states, warmed = states[:TRACED_CHAINS], old.warmed + states.shape[1]
        steps = np.arange(old.warmed, warmed)
        if old.trace is not None and old.trace_steps is not None:
            states = np.concatenate([old.trace[:TRACED_CHAINS], states], axis=1)
            steps = np.append(old.trace_steps, steps)
        # Evenly spaced, and closer at the beginning, where the chains leave their starts.
        stride = 1 << (2 * warmed // TRACE_LENGTH).bit_length()
        early = 2 ** np.floor(np.log2(np.maximum(steps, 16) / 16)).astype(int)
        kept = steps % np.minimum(stride, early) == 0
        phases = (
            old.phases if old.phases and old.phases[-1][0] == phase else (*old.phases, (phase, old.warmed))
        )
        self.samples = replace(
            old, warmed=warmed, trace=states[:, kept], trace_steps=steps[kept], phases=phases
        )

    def diagnose(self) -> Diagnostics:
        """Each rank gathers a share of the parameters from all chains, one at a time."""
        ensemble, rows = self._ensemble, {}
        together = ensemble.size
        for first in range(0, self._parameters, together):
            group = range(first, min(first + together, self._parameters))
            for index, parcels in zip(
                group, ensemble.exchange([self._column(i) for i in group]), strict=True
            ):
                if parcels:
                    owners = {chain: parcel for parcel in parcels for chain in parcel}
                    rows[index] = diagnose(np.array([owners[chain].pop(chain) for chain in sorted(owners)]))
        return tabulate(ensemble.map(lambda _, index: rows[index], range(self._parameters)))

    def gather(self, most: int) -> Array:
        """Evenly spaced draws of every chain, about `most` in all: (chain, draw, parameter)."""
        stride = -(-self.count * self._chains // most)

        def thinned(chain: int) -> Matrix:
            firsts = np.cumsum([0, *map(len, self.pieces[chain])])
            return np.concatenate(
                [p[-at % stride :: stride, :-1] for at, p in zip(firsts, self.pieces[chain], strict=False)]
            )

        return np.array(self._ensemble.map(lambda _, chain: thinned(chain), range(self._chains)))

    def _column(self, index: int) -> dict[int, Vector]:
        return {
            chain: np.concatenate([np.empty(0), *(piece[:, index] for piece in pieces)])
            for chain, pieces in self.pieces.items()
        }
