# A GPU head on AWS, with CPU workers that come and go with demand. It has never been launched;
# docs/how-to/cluster.md says how it was checked. With boto3 and your credentials, from the
# repository's root:
#
#     ray up cluster/aws.yaml --disable-usage-stats
#
# `ray down` deletes the machines, and with them the runs. Fetch those first.
cluster_name: rl-repr
max_workers: 32
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # stopped machines would go on costing

auth:
  ssh_user: ubuntu

head_node_type: learners
available_node_types:
  learners:
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 500, VolumeType: gp3}}]
  collectors:
    min_workers: 1
    max_workers: 32
    resources: {CPU: 2}  # cores; the machine counts two threads for each
    node_config:
      InstanceType: c7i.xlarge  # 4 vCPUs, since a new account's quota for spot machines is 5
      # Canonical's account, and a name for resolve-images. The head may not use `resolve:ssm:`.
      ImageId: 099720109477/ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 50, VolumeType: gp3}}]
      InstanceMarketOptions: {MarketType: spot}  # a lost collector is replaced

auth_mode: token

# Named one by one, since Ray reads every file under a mount, and `.venv` and `runs` are large.
file_mounts:
  ~/rl_repr/LICENSE: LICENSE
  ~/rl_repr/Makefile: Makefile
  ~/rl_repr/README.md: README.md
  ~/rl_repr/constraints.txt: constraints.txt
  ~/rl_repr/pyproject.toml: pyproject.toml
  ~/rl_repr/actors: actors
  ~/rl_repr/cluster: cluster
  ~/rl_repr/deploy: deploy
  ~/rl_repr/learner: learner
  ~/rl_repr/replay: replay
  ~/rl_repr/rl_repr: rl_repr
  ~/rl_repr/scripts: scripts
rsync_exclude: [__pycache__, .env]

setup_commands:
  - sudo cloud-init status --wait || true  # SSH opens before it has set up apt's sources
  - ~/rl_repr/scripts/install-packages make python3-venv
  - ~/rl_repr/cluster/install-node
  - grep -qs rl_repr/.venv ~/.bashrc || echo 'PATH=~/rl_repr/.venv/bin:$PATH' >> ~/.bashrc
head_setup_commands:
  - ~/rl_repr/scripts/install-packages g++ python3-dev  # for learner.compile
  - ~/rl_repr/.venv/bin/pip install boto3  # for the autoscaler
  - &resolve ~/rl_repr/.venv/bin/python ~/rl_repr/cluster/resolve-images ~/ray_bootstrap_config.yaml

# Port 6390, since a Redis may have Ray's usual 6379. Without an empty URL, Ray reports that
# reporting is off. Without the words `ray start`, it warns that it will launch no workers.
head_start_ray_commands:
  - *resolve  # again, since `ray up --restart-only` sends a new file and skips the set-up
  - ray stop
  - >-
    : ray start; RAY_USAGE_STATS_REPORT_URL= ~/rl_repr/cluster/start-ray
    --head --port=6390 --dashboard-port=8265 --disable-usage-stats
    --autoscaling-config=$HOME/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ~/rl_repr/cluster/start-ray --address=$RAY_HEAD_IP:6390
