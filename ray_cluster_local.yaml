# A cluster of machines that you already have. docs/cluster.md says what they need.

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]
auth:
  ssh_user: YOUR-NAME
  ssh_private_key: ~/.ssh/id_ed25519
metadata:
  store: /shared/curriculum-search  # a folder that every machine has mounted, or s3://BUCKET/PREFIX
  mlflow_port: 5000

# Nothing below needs editing. To train on the head too, remove its --num-cpus and --num-gpus.

cluster_name: curriculum-search

file_mounts:  # from the checkout, which is where to run `ray up`
  ~/curriculum-search/code/curriculum_search: curriculum_search
  ~/curriculum-search/code/trainers: trainers
  ~/curriculum-search/code/search_spaces: search_spaces
  ~/curriculum-search/code/scripts: scripts
  ~/curriculum-search/code/pyproject.toml: pyproject.toml
  ~/curriculum-search/code/constraints.txt: constraints.txt  # pins Ray
  ~/curriculum-search/code/README.md: README.md
rsync_exclude: ["**/__pycache__"]

auth_mode: token
setup_commands: [sh ~/curriculum-search/code/scripts/node.sh install]
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - sh ~/curriculum-search/code/scripts/node.sh ray stop
  - >-
    sh ~/curriculum-search/code/scripts/node.sh ray start --head --num-cpus=0 --num-gpus=0
    --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config="$HOME/ray_bootstrap_config.yaml"
  - sh ~/curriculum-search/code/scripts/node.sh mlflow
worker_start_ray_commands:
  - sh ~/curriculum-search/code/scripts/node.sh ray stop
  # `ray down` stops only the head. The log monitor, which we do not use, would outlive it for ever.
  - >-
    sh ~/curriculum-search/code/scripts/node.sh ray start --address="$RAY_HEAD_IP:6379"
    --include-log-monitor=false
