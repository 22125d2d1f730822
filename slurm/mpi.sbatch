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

# For Open MPI, use --mpi=pmix. --wait ends the other ranks a minute after one has died.
srun --mpi=pmi2 --wait=60 covey run "$@"
status=$?

# srun gives 137 if a rank was deep in native code and had to be killed. After the warning, that is a stop.
if ((status == 137)) && [[ $(squeue -h -j "$SLURM_JOB_ID" -o %L) == [012]:?? ]]; then status=75; fi

# 75 means "stopped and saved". After scancel this line is never reached.
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < 50)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
