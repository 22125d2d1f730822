"""Each peer's best setting, from a small search on other seeds than the benchmark's.

Tried for emcee: 8 to 4,096 walkers, the warm-up's length, the DE move's scale (no gain), and a start
near the prior's mean, which cost more than least squares. For Cobaya: the proposal's scale. For NUTS:
the warm-up's length, the target acceptance, and whether to adapt the mass matrix. The search is not charged.

Runs are capped in steps and not in seconds, so that a busy machine does not change the counts. Cobaya's
vary all the same, because its ranks pool whenever they are all ready.
"""

Setting = dict[str, float]  # the keywords of a peer's `sample`

PEERS = {"emcee": "emcee", "cobaya": "Cobaya", "nuts": "NumPyro NUTS"}
SPEED_TARGET = {"trinity": 200_000, "boxbod": 200_000, "quadratic20": 20_000, "conduction20": 20_000}

# For the fewest runs to ESS 400. Where there is none, the start of the long run serves.
SHORT: dict[str, dict[str, Setting]] = {
    "emcee": {
        "trinity": {"walkers": 32, "warm_up": 50, "steps": 1500, "thin": 1},
        "boxbod": {"walkers": 16, "warm_up": 10, "steps": 800, "thin": 1},
        "quadratic20": {"walkers": 96, "warm_up": 100, "steps": 3000, "thin": 10},
        "conduction20": {"walkers": 96, "warm_up": 30, "steps": 1600, "thin": 4},
    },
    "cobaya": {
        "trinity": {"warm_up": 100, "steps": 10_000},
        "boxbod": {"warm_up": 20, "steps": 3000},
    },
    "nuts": {
        "trinity": {"warm_up": 30, "steps": 2000, "adapt_mass_matrix": False},
        "boxbod": {"warm_up": 60, "steps": 2000, "adapt_mass_matrix": False},
        "quadratic20": {"warm_up": 50, "steps": 2000, "adapt_mass_matrix": False},
        "conduction20": {"warm_up": 50, "steps": 1000, "adapt_mass_matrix": False},
    },
}

# For ESS per run and per second. emcee is thinned to about a fifth of its autocorrelation time.
LONG: dict[str, dict[str, Setting]] = {
    "emcee": {
        "trinity": {"walkers": 1024, "warm_up": 50, "steps": 4800, "thin": 6},
        "boxbod": {"walkers": 2048, "warm_up": 15, "steps": 2400, "thin": 2},
        "quadratic20": {"walkers": 256, "warm_up": 300, "steps": 18_000, "thin": 40},
        "conduction20": {"walkers": 256, "warm_up": 150, "steps": 9000, "thin": 15},
    },
    "cobaya": {
        "trinity": {"warm_up": 100, "steps": 40_000},
        "boxbod": {"warm_up": 20, "steps": 30_000},
        "quadratic20": {"warm_up": 5000, "steps": 100_000},
        "conduction20": {"warm_up": 1000, "steps": 50_000},
    },
    "nuts": {
        "trinity": {"warm_up": 200, "steps": 150_000, "target_accept_prob": 0.7, "adapt_mass_matrix": False},
        "boxbod": {"warm_up": 500, "steps": 400_000, "target_accept_prob": 0.7},
        "quadratic20": {"warm_up": 1000, "steps": 60_000, "target_accept_prob": 0.7},
        "conduction20": {
            "warm_up": 200,
            "steps": 40_000,
            "target_accept_prob": 0.7,
            "adapt_mass_matrix": False,
        },
    },
}
