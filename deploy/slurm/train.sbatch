#!/bin/bash
# Trains one run on a Ray cluster of the job's nodes. Three minutes before its time limit, the job
# saves the run and queues itself again. Submit it from a shell in which rl-repr is installed:
#
#     sbatch --nodes 2 --gpus-per-node 1 deploy/slurm/train.sbatch OUT psrl --env Pong
#
# OUT is a directory that all nodes share, or a URL. What follows it goes to `rl-repr train`.
#
#SBATCH --job-name=rl-repr
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
# Ray's launcher ends by stopping every Ray of yours on its nodes, so the job must not share them.
#SBATCH --exclusive
#SBATCH --mem=0
set -u
out=${1:?Name the directory of the run, and then give the arguments of rl-repr train.}
shift

# Ray runs any code for whoever can reach it, unless it has a token.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=

trap 'rl-repr stop "$out"; scontrol requeue "$SLURM_JOB_ID"; exit' USR1

# This script runs on the head. Once Ray has ended there, the other nodes get ten seconds.
srun --nodes "$SLURM_JOB_NUM_NODES" --ntasks-per-node 1 --whole --wait 10 \
    ray symmetric-run --address "$SLURMD_NODENAME:6390" --min-nodes "$SLURM_JOB_NUM_NODES" \
    -- rl-repr train "$@" --out "$out" --resume --address auto &
wait

# The launcher's own status is 0 even if Ray has failed to start.
rl-repr status "$out" --json | grep --quiet '"status": "finished"'
