# Machines that you reach by SSH. Put in their addresses and your login, then, from the
# repository's root:
#
#     ray up cluster/cluster.yaml --disable-usage-stats
#
# docs/how-to/cluster.md says what the machines need. `cluster/stop-cluster` ends it; `ray down`
# alone leaves the workers running.
cluster_name: rl-repr

provider:
  type: local
  head_ip: 192.0.2.10  # it keeps the run directories
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/rl-repr  # the head gets a copy, to start the workers with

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
  - ~/rl_repr/cluster/install-node
  - grep -qs rl_repr/.venv ~/.bashrc || echo 'PATH=~/rl_repr/.venv/bin:$PATH' >> ~/.bashrc

# Port 6390, since a Redis may have Ray's usual 6379. Only Ray's first autoscaler can start
# machines of this kind. Without an empty URL, Ray reports that reporting is off. Without the words
# `ray start`, it warns that it will launch no workers.
head_start_ray_commands:
  - ray stop
  - >-
    : ray start; RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_REPORT_URL= ~/rl_repr/cluster/start-ray
    --head --port=6390 --dashboard-port=8265 --disable-usage-stats
    --autoscaling-config=$HOME/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ~/rl_repr/cluster/start-ray --address=$RAY_HEAD_IP:6390
