"""The comparison, as Markdown."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

from benchmarks.commands import Timed, heading, row
from benchmarks.peers.judge import ENOUGH, MIXED, Verdict, earliest, judge, walker_dependence
from benchmarks.peers.posteriors import CASES
from benchmarks.peers.runs import run_covey, run_peer
from benchmarks.peers.settings import LONG, PEERS, SHORT, SPEED_TARGET, Setting
from covey.errors import listing

SEEDS = (1, 2, 3)
RUNS_NOTES = f"""
Every model run counts: least squares, searches, warm-up and checks. ESS is the least bulk or tail ESS of \
any parameter, from arviz-stats. One NUTS gradient counts as one run, which takes a differentiable model; \
by finite differences it would cost one more for each parameter. Runs to ESS {ENOUGH} are medians of \
{len(SEEDS)} seeds. Covey (vectorized = false) stops by its own rule, and a peer is stopped with hindsight, \
at the first length with ESS {ENOUGH} and R-hat < {MIXED}. ESS per 1,000 runs is Covey's median at \
target_ess 4000, and a peer's from its one long run. Every run's answer is checked against the reference, \
and marked if it is wrong."""
SPEED_NOTES = """
One run of each, as a whole process with its imports, compilation and children, and one BLAS thread. Covey \
(vectorized = true, one rank) also computes its diagnostics and writes its file; the peers only save their \
draws. Cobaya has four ranks. A ratio below 1 is a loss for Covey."""
SETTINGS_NOTES = """
Steps are for each chain or walker. emcee's walkers are not independent chains: its ESS takes them as if \
they were, and the last column is the factor by which an estimate from the ensemble's mean differs. For \
R-hat they are dealt into four chains, which favours emcee."""


@dataclass(frozen=True)
class Entry:
    """One sampler on one case."""

    short: list[Verdict]  # to ESS 400
    long: list[Verdict]  # for ESS per run
    timed: Verdict
    cost: Timed
    dependence: float | None = None

    @property
    def rates(self) -> tuple[float, float]:
        """ESS for each second of CPU time, and of wall time."""
        return self.timed.ess / self.cost.cpu, self.timed.ess / self.cost.wall


def measure_covey(case: Path) -> Entry:
    def once(seed: int, target: int, vectorized: bool = False) -> tuple[Verdict, Timed]:
        chains, cost, trusted = run_covey(case, seed, target, vectorized)
        return judge(chains, case, trusted), cost

    short, long = ([once(seed, target)[0] for seed in SEEDS] for target in (ENOUGH, 4000))
    return Entry(short, long, *once(SEEDS[0], SPEED_TARGET[case.name], vectorized=True))


def measure_peer(peer: str, case: Path) -> Entry:
    [long], cost = run_peer(peer, case, LONG[peer][case.name], SEEDS[:1])
    setting = SHORT[peer].get(case.name)
    short = run_peer(peer, case, setting, SEEDS)[0] if setting else [long]
    verdict, dependence = judge(long, case), walker_dependence(long.draws) if peer == "emcee" else None
    return Entry([earliest(chains, case) for chains in short], [verdict], verdict, cost, dependence)


def marks(verdicts: Sequence[Verdict]) -> str:
    """A run that has not converged claims no answer, so it cannot be wrong."""
    faults = {
        "wrong answer": sum(each.converged and not each.right for each in verdicts),
        "not converged": sum(not each.converged for each in verdicts),
    }
    among = f" of {len(verdicts)}"
    return "".join(
        f" **{fault}{f' in {count}{among}' if len(verdicts) > 1 else ''}**"
        for fault, count in faults.items()
        if count
    )


def runs_to_converge(verdicts: Sequence[Verdict]) -> str:
    middle = sorted(verdicts, key=lambda each: (not each.converged, each.runs))[len(verdicts) // 2]
    seeds = " (one seed)" if len(verdicts) == 1 else ""
    return f"{'' if middle.converged else 'over '}{middle.runs:,}{seeds}{marks(verdicts)}"


def ess_per_thousand(verdicts: Sequence[Verdict]) -> str:
    return f"{median(1000 * each.ess / each.runs for each in verdicts):.1f}{marks(verdicts)}"


def print_runs(results: dict[str, dict[str, Entry]]) -> None:
    print("### Model runs\n")
    heading("Case", "Sampler", f"Runs to ESS {ENOUGH}", "ESS per 1,000 runs")
    for case, entries in results.items():
        for name, entry in entries.items():
            row(case, name, runs_to_converge(entry.short), ess_per_thousand(entry.long))
    print(RUNS_NOTES)


def print_speed(results: dict[str, dict[str, Entry]]) -> None:
    print("\n### Speed with a cheap model\n")
    ratios = "Covey's ratio, CPU", "Covey's ratio, wall"
    heading("Case", "Sampler", "ESS", "R-hat", "CPU s", "ESS per CPU s", "ESS per wall s", *ratios)
    for case, entries in results.items():
        ours = entries["Covey"]
        rivals = [e for e in entries.values() if e is not ours and e.timed.converged and e.timed.right]
        for name, entry in entries.items():
            cells = []
            for clock, rate in enumerate(entry.rates):
                fastest = entry is max(rivals, key=lambda e: e.rates[clock], default=None)
                ratio = f"{ours.rates[clock] / rate:,.2f}" if rate and entry is not ours else ""
                cells.append(ratio + " (fastest peer)" * fastest)
            found = entry.timed
            quality = f"{found.ess:,.0f}{marks([found])}", f"{found.rhat:.3f}"
            row(case, name, *quality, f"{entry.cost.cpu:.1f}", *(f"{r:,.0f}" for r in entry.rates), *cells)
    print(SPEED_NOTES)


def print_settings(results: dict[str, dict[str, Entry]], peers: Sequence[str]) -> None:
    def words(setting: Setting) -> str:
        return ", ".join(f"{key} {value}" for key, value in setting.items())

    print("\n### The peers' settings\n")
    heading("Case", "Sampler", f"To ESS {ENOUGH} (at most)", "Long run", "Walkers' ESS factor")
    for case, entries in results.items():
        for peer in peers:
            short, factor = SHORT[peer].get(case), entries[PEERS[peer]].dependence
            settings = words(short) if short else "the long run", words(LONG[peer][case])
            row(case, PEERS[peer], *settings, f"{factor:.2f}" if factor else "")
    print(SETTINGS_NOTES)
    packages = ("covey", "emcee", "cobaya", "numpyro", "jax", "numpy", "arviz-stats")
    print("\nVersions: " + ", ".join(f"{name} {version(name)}" for name in packages) + ".")


def compare(names: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in CASES and name not in PEERS]:
        raise SystemExit(
            f"There is no case or peer {listing(unknown)}. There are {listing([*CASES, *PEERS])}."
        )
    if not os.environ.get("COVEY_CASES"):
        print("Skipped: COVEY_CASES does not name the folder of reference cases.")
        return
    cases, peers = ([name for name in known if name in names] or list(known) for known in (CASES, PEERS))
    results = {}
    for name in cases:
        print(f"Sampling {name}", file=sys.stderr)
        case = Path(os.environ["COVEY_CASES"], name)
        results[name] = {"Covey": measure_covey(case)} | {PEERS[p]: measure_peer(p, case) for p in peers}
    print_runs(results)
    print_speed(results)
    print_settings(results, peers)
