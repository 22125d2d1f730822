#!/bin/bash
# One calibration for each of several data sets, as a job array. Task N fits the Nth file, counted from 1,
# and writes N-NAME.h5 in the current folder. Each task requeues itself at its time limit.
#
#     sbatch --array=1-3 slurm/array.sbatch JOB.toml EXPERIMENT shot_a.csv shot_b.csv shot_c.csv
#
# Submit it with Covey's environment active. Options of sbatch override the lines below.
#SBATCH --job-name=covey
#SBATCH --ntasks=4
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

job=$1 experiment=$2 files=("${@:3}") task=${SLURM_ARRAY_TASK_ID:-0}
if ((task < 1 || task > ${#files[@]})); then
    echo "There are ${#files[@]} data files, so submit this with --array=1-${#files[@]}." >&2
    exit 2
fi
data=$(realpath -sm -- "${files[task - 1]}") # a relative path would be taken from the job file's folder
name=$(basename -- "$data")

# For Open MPI, use --mpi=pmix. --wait ends the other ranks a minute after one has died.
srun --mpi=pmi2 --wait=60 covey run "$job" --set "experiments.$experiment.data=$data" -o "$task-${name%.*}.h5"
status=$?
this=${SLURM_ARRAY_JOB_ID}_$task # one task's SLURM_JOB_ID is also the whole array's

# srun gives 137 if a rank was deep in native code and had to be killed. After the warning, that is a stop.
if ((status == 137)) && [[ $(squeue -h -j "$this" -o %L) == [012]:?? ]]; then status=75; fi

# 75 means "stopped and saved".
if ((status == 75 && ${SLURM_RESTART_COUNT:-0} < 50)); then
    scontrol requeue "$this"
fi
exit "$status"
