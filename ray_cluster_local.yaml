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
head_start_ray_commands:  # Ray's newer autoscaler takes this head for a worker, and starts one too few
  - RAY_enable_autoscaler_v2=0 sh ~/curriculum-search/code/scripts/node.sh head --num-cpus=0 --num-gpus=0
worker_start_ray_commands: [sh ~/curriculum-search/code/scripts/node.sh worker]
