#!/bin/bash
# Usage, as root: slurm-down.sh DIR
#
# Stops the cluster that slurm-up.sh started in DIR, with its jobs. Its logs stay in DIR.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin

state=${1:?usage: slurm-down.sh DIR}
[[ -f $state/namespace ]] || exit 0
namespace=$(<"$state/namespace")

# The namespace holds the daemons and their jobs, and nothing else.
for signal in TERM TERM TERM KILL KILL; do
    mapfile -t processes < <(ip netns pids "$namespace" 2>/dev/null)
    ((${#processes[@]})) || break
    kill -s "$signal" "${processes[@]}" 2>/dev/null || true
    sleep 1
done
ip netns delete "$namespace" 2>/dev/null || true
rm -f "$state/namespace" "$state/enter"
