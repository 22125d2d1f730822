#!/bin/bash
# From this folder, with Covey's environment active:  sbatch job.sbatch
# Two minutes before the time limit the run saves itself and goes back in the queue.
#SBATCH --ntasks=4
#SBATCH --time=1:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# For Open MPI, use --mpi=pmix; on a Cray, --mpi=cray_shasta.
exec covey requeue srun --mpi="${SLURM_MPI_TYPE:-pmi2}" covey run job.toml
