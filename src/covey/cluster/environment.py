"""The variables of Covey's own process, and of those that it starts."""

import os

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
DEFAULTED = "COVEY_ONE_THREAD"  # set where those variables are Covey's doing, and not the user's
LAUNCHER_VARIABLES = (
    *("PMI_", "PMIX_", "OMPI_", "ORTE_", "PRTE_", "OPAL_", "HYDRA_", "HYDI_", "PALS_", "MV2_COMM_WORLD_"),
    *("MPI_LOCAL", "MPIR_CVAR_", "MPICH_INTERFACE_HOSTNAME"),
)
SLURM_VARIABLES = ("SLURM_", "SLURMD_")
# By default Open MPI refuses more ranks than cores, and pins each rank, with all that it starts, to a core.
OPEN_MPI_DEFAULTS = {
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",  # Open MPI 5
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",  # Open MPI 4
    "OMPI_MCA_hwloc_base_binding_policy": "none",
}


def default_to_one_thread() -> None:
    """For a command, before it imports NumPy."""
    if not any(name in os.environ for name in THREAD_VARIABLES):
        os.environ.update(dict.fromkeys((*THREAD_VARIABLES, DEFAULTED), "1"))


def clean_environment(keep_slurm: bool = False) -> dict[str, str]:
    """The user's variables, less those that would make a child take itself for one of our ranks."""
    dropped = LAUNCHER_VARIABLES + (("SLURM_CPU_BIND",) if keep_slurm else SLURM_VARIABLES)
    dropped += (*THREAD_VARIABLES, DEFAULTED) if DEFAULTED in os.environ else ()
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(dropped) or name.startswith("OMPI_ALLOW_RUN_AS_ROOT")
    }
