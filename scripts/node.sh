#!/bin/sh
# What the cluster files run on each node: install | head [RAY OPTION...] | worker
set -eu
cd ~/curriculum-search
action=$1
shift

export PATH="$PWD/venv/bin:$PATH"
# Even with statistics off, a cluster reports that they are.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
ulimit -n "$(ulimit -Hn)"

case $action in
install)
  [ -x venv/bin/pip ] || python3 -m venv venv
  venv/bin/pip install --quiet --constraint code/constraints.txt --editable ./code
  # `ray down` and `ray attach` look for ray on the PATH.
  line='PATH="$HOME/curriculum-search/venv/bin:$PATH"'
  grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
  ;;
head)
  ray stop
  ray start --head --port=6379 --dashboard-host=127.0.0.1 \
    --autoscaling-config="$HOME/ray_bootstrap_config.yaml" "$@"
  python -m curriculum_search.cli.head start-mlflow
  ;;
worker)
  ray stop
  # `ray down` stops only the head. The log monitor, which we do not use, would outlive it for ever.
  ray start --address="$RAY_HEAD_IP:6379" --include-log-monitor=false
  ;;
esac
