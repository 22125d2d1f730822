"""The settings of the `surrogate` and `transport` samplers. None affects what the chains converge to."""

FIRST_WAVES = 25  # runs for each input, at most, before the search begins
EFFICIENT = 0.75  # effective samples for each run, at which waves end
UNEXPLORED = 0.05  # the share of the mass where the emulator is unsure, under which long blocks are safe
SPECULATIVE = 0.02  # the share of the proposal that rests on doubt alone, above which the search goes on
SEARCH_RUNS = 500  # times the root of the inputs: runs after which a search with no finds ends
REPEATS = 8  # times that climbs have found each mode again, after which another is unlikely
REVISITING = 1500  # runs, in at most ten rounds, in which the emulator may learn mass that it overlooked

PARTICLES = 1500
POOR = 0.6  # effective samples for each run, below which the emulator learns from the draws' runs
HEAVY = 5.0  # a weight this many times the mean must be learnt from before the run can end
LONGEST_BLOCK = 4000  # runs; 300 times as many for `transport`

MOST_SCATTER = 0.05  # the model's own variance over the noise's, for exact sampling
MOST_WEIGHT_NOISE = 0.7  # the variance that it adds to a log weight

TRANSPORT_ESS = (
    5000  # a target that says runs are cheap, from which `auto` gives a vectorized model `transport`
)
TRANSPORT_RUNS = 300_000  # that `transport` needs to be allowed
EMULATED_RUNS = 20_000  # after which `auto` may give up the emulator for it
TRANSPORT_CLIMBS, TRANSPORT_DOUBLINGS = 32, 5
TRANSPORT_SWEEPS = 150


def arrivals(target_ess: int) -> int:
    """The climbs that must reach the posterior. A mode that would take a share p of them is missed with a
    chance of (1 - p) to this power.
    """
    return int(24 * min(max(target_ess / 1000, 0.4), 16) ** 0.3)


def gives_up(needed: float, made: int, allowed: int) -> bool:
    """Whether, after this many runs, `transport` is likely to cost less than those that are still needed."""
    return made > EMULATED_RUNS and needed > TRANSPORT_RUNS / 2 and allowed > TRANSPORT_RUNS
