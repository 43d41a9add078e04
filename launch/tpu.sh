#!/usr/bin/env bash
# Installs this checkout's HEAD on every worker of an existing Cloud TPU VM or pod, and starts training there.
# The run is detached, so it outlives the connection. --follow shows its log.
#
# --dry-run prints the commands and runs none. gcloud's current project is used.
# Only a TPU that was created with --autocheckpoint-enabled gives a run the time to save before a preemption.
set -euo pipefail

usage() {
  echo "usage: launch/tpu.sh [--dry-run] NAME ZONE gs://BUCKET/RUN [more mkge flags]" >&2
  echo "       launch/tpu.sh [--dry-run] --follow NAME ZONE" >&2
  exit 2
}
run() { "$@"; }
on_workers() { run gcloud compute tpus tpu-vm ssh "$name" "--zone=$zone" --worker=all "--command=$1"; }

if [[ ${1:-} == --dry-run ]]; then
  run() { printf '%q ' "$@"; echo; }
  shift
fi
if [[ ${1:-} == --follow ]]; then
  (($# == 3)) || usage
  name=$2 zone=$3
  on_workers 'tail -n 50 -F mkge.log'  # Process 0, which reports progress, may be on any worker.
  exit
fi
(($# >= 3)) && [[ $3 == gs://* ]] || usage
name=$1 zone=$2 workdir=$3
shift 3

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
run git -C "$(dirname "$0")/.." archive --prefix=mkge_jax/ "--output=$scratch/mkge_jax.tar" HEAD
run gcloud compute tpus tpu-vm scp "$scratch/mkge_jax.tar" "$name:" "--zone=$zone" --worker=all

# A run holds mkge.lock, so nothing is installed under it. uv supplies a Python that is new enough.
# It goes into a folder of its own, since newer images let pip change neither the system's packages nor the user's.
install='{ flock --nonblock mkge.lock true || { echo "A run is still going here." >&2; exit 1; }; }'
install+=' && tar -xf mkge_jax.tar && cd mkge_jax && python3 -m pip install --upgrade --target .uv uv'
install+=' && .uv/bin/uv venv --allow-existing --python 3.12 .venv'
install+=' && .uv/bin/uv pip install --python .venv --reinstall-package mkge_jax ".[tpu]"'
on_workers "$install"

# gcloud repeats a command whose connection drops. The lock makes the second start do nothing.
flags=$(printf ' %q' --flagfile=launch/tpu.flags "--workdir=$workdir" "$@")
on_workers "cd mkge_jax && setsid --fork flock --nonblock ../mkge.lock .venv/bin/mkge$flags >>../mkge.log 2>&1 </dev/null"
echo "To see the log: launch/tpu.sh --follow $name $zone" >&2
