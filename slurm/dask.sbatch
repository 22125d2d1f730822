#!/bin/bash
# A small job that drives Dask workers, which are SLURM jobs of their own. Workers that reach their time
# limit are replaced; at its own, this job saves itself, goes back in the queue, and continues.
#
#     sbatch slurm/dask.sbatch JOB.toml [options of covey run]
#
# Submit it with Covey's environment active. Options of sbatch override the lines below, and
# --set dask.slurm.jobs=8 overrides the workers.
#SBATCH --job-name=covey
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
#SBATCH --time=24:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# This takes the place of the job file's [dask]. Add queue, account and interface as your site needs.
workers='{ jobs = 4, workers_per_job = 8, memory = "8GB", walltime = "2:00:00" }'

exec covey requeue srun covey run --set "dask={ slurm = $workers }" "$@"
