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

# For Open MPI, use --mpi=pmix; on a Cray, --mpi=cray_shasta.
exec covey requeue srun --mpi="${SLURM_MPI_TYPE:-pmi2}" \
    covey run "$job" --set "experiments.$experiment.data=$data" -o "$task-${name%.*}.h5"
