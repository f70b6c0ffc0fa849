#!/usr/bin/env bash
# Checks symheap in a Slurm job, and times a fused matmul there:
#   sbatch examples/bench.sbatch [PATH-OF-SYMHEAP]
# On GPUs, add --gpus-per-node=4: each rank then sees them all, and takes that of its local rank.
#SBATCH --job-name=symheap
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --time=10
set -euo pipefail
symheap=${1:-target/release/symheap}

# Slurm has no secret for a job, and only those who know this one can join.
SYMHEAP_JOB=$(cat /proc/sys/kernel/random/uuid)
export SYMHEAP_JOB

# srun starts the ranks, which need no address or port. Rank 0 prints the results.
srun --kill-on-bad-exit "$symheap" check
srun --kill-on-bad-exit "$symheap" bench all-gather-matmul --shape 128x1536x768
