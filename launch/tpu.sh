#!/usr/bin/env bash
# Installs this checkout's HEAD on every worker of an existing Cloud TPU VM or pod, and trains there.
#
#   launch/tpu.sh [--dry-run] NAME ZONE gs://BUCKET/RUN [more mkge flags]
#
# --dry-run prints the commands and runs none. gcloud's current project is used.
set -euo pipefail

run() { "$@"; }
if [[ ${1:-} == --dry-run ]]; then
  run() { printf '%q ' "$@"; echo; }
  shift
fi
if (($# < 3)) || [[ $3 != gs://* ]]; then
  echo "usage: launch/tpu.sh [--dry-run] NAME ZONE gs://BUCKET/RUN [more mkge flags]" >&2
  exit 2
fi
name=$1 workers=("--zone=$2" --worker=all) workdir=$3
shift 3

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
run git -C "$(dirname "$0")/.." archive --prefix=mkge_jax/ "--output=$scratch/mkge_jax.tar" HEAD
run gcloud compute tpus tpu-vm scp "$scratch/mkge_jax.tar" "$name:" "${workers[@]}"

# uv supplies a Python that is new enough; TPU images may have an older one.
install='tar -xf mkge_jax.tar && cd mkge_jax && python3 -m pip install --user uv'
install+=' && python3 -m uv venv --allow-existing --python 3.12 .venv'
install+=' && python3 -m uv pip install --python .venv --reinstall-package mkge_jax ".[tpu]"'
run gcloud compute tpus tpu-vm ssh "$name" "${workers[@]}" "--command=$install"

flags=$(printf ' %q' --flagfile=launch/tpu.flags "--workdir=$workdir" "$@")
run gcloud compute tpus tpu-vm ssh "$name" "${workers[@]}" "--command=cd mkge_jax && .venv/bin/mkge$flags"
