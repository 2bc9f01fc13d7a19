# A cluster on AWS: a CPU head, and GPU workers that run only while there is work.
# docs/cluster.md has the steps and the costs. This file has not been launched.

metadata:
  store: s3://YOUR-BUCKET/store
  region: &region us-east-1
  image: &image ami-YOUR-IMAGE  # Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04)
  profile: &profile curriculum-search  # the IAM instance profile
  most_workers: &most_workers 4
  worker: &worker
    InstanceType: g5.xlarge
    # InstanceMarketOptions: {MarketType: spot}
  mlflow_port: 5000

# Nothing below needs editing.

cluster_name: curriculum-search
max_workers: *most_workers
idle_timeout_minutes: 10

provider:
  type: aws
  region: *region
  cache_stopped_nodes: false  # or else stopped machines keep their disks, and their bills

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    max_workers: 0
    resources: {CPU: 0}  # it trains nothing
    node_config:
      InstanceType: m6i.large
      ImageId: *image
      IamInstanceProfile: {Name: *profile}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: *most_workers
    resources: {}  # Ray asks EC2 what the instance type has
    node_config:
      <<: *worker
      ImageId: *image
      IamInstanceProfile: {Name: *profile}
      BlockDeviceMappings: *disk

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
