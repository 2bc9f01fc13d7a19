#!/bin/sh
# What the cluster files run on each node: install | ray ARGUMENT... | mlflow
set -eu
cd ~/curriculum-search
action=$1
shift

export PATH="$PWD/venv/bin:$PATH"
# Even with statistics off, a cluster reports that they are.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
# The newer autoscaler takes a listed head for a worker, and starts one too few. This one is tested.
export RAY_enable_autoscaler_v2=0
# torch brings its own CUDA libraries, which those of AWS's Deep Learning images would hide.
LD_LIBRARY_PATH=$(echo "${LD_LIBRARY_PATH:-}" | tr : '\n' | grep -v '^/usr/local/cuda' | paste -sd:)
ulimit -n "$(ulimit -Hn)"

has_tools() {
  command -v g++ && command -v make && python3 -c 'import ensurepip, os, sysconfig
os.stat(sysconfig.get_path("include") + "/Python.h")'
}

# A new cloud machine is often still installing its updates, hence the wait for the lock.
apt() {
  if [ "$(id -u)" = 0 ]; then root=; else root='sudo -n'; fi
  $root env LC_ALL=C DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o DPkg::Lock::Timeout=600 "$@"
}

# `apt-get update` has a lock of its own, for which that option does not wait.
update_packages() {
  for _ in $(seq 120); do
    said=$(apt update 2>&1) && return
    case $said in *"Could not get lock"*) sleep 5 ;; *) break ;; esac
  done
  echo "$said" >&2
}

# eflomal's own flags have -march=native, and machines with other processors may share this home.
install_with() {
  MAKEFLAGS='CFLAGS=-Ofast\ -std=gnu99\ -fopenmp' \
    venv/bin/pip install --quiet --constraint code/constraints.txt --editable "./code[$1]"
}

case $action in
install)
  has_tools >/dev/null 2>&1 ||
    { update_packages; apt install g++ make python3-dev python3-venv; } ||
    echo "Warning: g++, make, python3-dev and python3-venv could not be installed." >&2
  [ -x venv/bin/pip ] || python3 -m venv venv
  install_with fertility,lexicon,transformers || {
    echo "Warning: eflomal could not be built, so the objective fertility cannot train." >&2
    install_with lexicon,transformers
  }
  # `ray down` and `ray attach` look for ray on the PATH.
  line='PATH="$HOME/curriculum-search/venv/bin:$PATH"'
  grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
  ;;
ray)
  ray "$@"
  ;;
mlflow)
  python -m curriculum_search.cli.head start-mlflow
  ;;
*)
  echo "node.sh has no action $action. Take the start commands from ray_cluster.yaml." >&2
  exit 2
  ;;
esac
