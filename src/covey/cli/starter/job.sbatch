#!/bin/bash
# From this folder, with Covey's environment active:  sbatch job.sbatch
# Two minutes before the time limit the run saves itself and goes back in the queue.
#SBATCH --ntasks=4
#SBATCH --time=1:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

srun --mpi=pmi2 covey run job.toml   # for Open MPI: --mpi=pmix
code=$?
# srun gives 137 if a rank was deep in native code and had to be killed. After the warning, that is a stop.
[[ $code == 137 && $(squeue -h -j "$SLURM_JOB_ID" -o %L) == [012]:?? ]] && code=75
[[ $code == 75 && ${SLURM_RESTART_COUNT:-0} -lt 50 ]] && scontrol requeue "$SLURM_JOB_ID"
exit $code
