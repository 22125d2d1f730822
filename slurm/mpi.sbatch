#!/bin/bash
# An MPI job that saves itself before its time limit, goes back in the queue, and continues.
#
#     sbatch slurm/mpi.sbatch JOB.toml [options of covey run]
#
# Submit it with Covey's environment active. Options of sbatch override the lines below.
#SBATCH --job-name=covey
#SBATCH --ntasks=16
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# For Open MPI, use --mpi=pmix; on a Cray, --mpi=cray_shasta.
exec covey requeue srun --mpi="${SLURM_MPI_TYPE:-pmi2}" covey run "$@"
