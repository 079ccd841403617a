#!/usr/bin/env bash
# With raykt's environment active, and the arguments of raykt sweep:
#   sbatch cluster/slurm.sbatch answers.csv --out runs/a --trials 500
# The job requeues itself before its time limit, and then resumes the sweep.
#SBATCH --job-name=raykt
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --gpus-per-node=1
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

directory=$(mktemp -d /tmp/raykt.XXXXXX)  # not $TMPDIR, which is often too long for Ray's sockets
node_pids=()
clean_up() {
    if ((${#node_pids[@]})); then
        kill "${node_pids[@]}" 2>/dev/null || true
        wait "${node_pids[@]}" || true
    fi
    rm -rf "$directory"
}
trap clean_up EXIT

address_options=()
if ((SLURM_JOB_NUM_NODES > 1)); then  # on one node, raykt starts an embedded Ray
    # The token keeps other users out. It is generated for this job, and is in no file and on no command line.
    RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
    export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
    port=$((20000 + SLURM_JOB_ID % 10000))
    address_options=("--address=$SLURMD_NODENAME:$port")
    memory_megabytes=${SLURM_MEM_PER_NODE:-$((SLURM_MEM_PER_CPU * SLURM_CPUS_PER_TASK))}
    node_options=(--block "--num-cpus=$SLURM_CPUS_PER_TASK" "--object-store-memory=$((memory_megabytes * 2 ** 18))")
    # With this file in its home directory, the head does not query cloud metadata addresses.
    echo 'provider: {type: local}' >"$directory/ray_bootstrap_config.yaml"
    export HF_HOME=${HF_HOME:-$HOME/.cache/huggingface}
    HOME=$directory ray start --head "--port=$port" --include-dashboard=false "--temp-dir=$directory" \
        "${node_options[@]}" >/dev/null &
    node_pids+=($!)
    until ray health-check "${address_options[@]}" &>/dev/null; do
        kill -0 "${node_pids[0]}"
        sleep 1
    done
    worker_count=$((SLURM_JOB_NUM_NODES - 1))
    srun "--nodes=$worker_count" "--ntasks=$worker_count" "--cpus-per-task=$SLURM_CPUS_PER_TASK" \
        "--exclude=$SLURMD_NODENAME" ray start "${address_options[@]}" "${node_options[@]}" >/dev/null &
    node_pids+=($!)
    until (($(ray status "${address_options[@]}" 2>/dev/null | grep -c '^ 1 node_') >= SLURM_JOB_NUM_NODES)); do
        kill -0 "${node_pids[1]}"
        sleep 1
    done
fi

raykt sweep "$@" --resume-if-exists "${address_options[@]}" &
sweep_pid=$!
trap 'kill "$sweep_pid"; wait "$sweep_pid" || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
wait "$sweep_pid"
