"""Covey's MCMC beside emcee, Cobaya and NumPyro's NUTS: `python -m benchmarks.peers [CASE or PEER]...`."""

from collections.abc import Sequence


def main(names: Sequence[str] = ()) -> None:
    """Naming no case means every case, and likewise for peers."""
    from benchmarks.peers.tables import compare  # the peers' processes must not pay for its imports

    compare(names)
