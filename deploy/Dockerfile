# From the repository's root: docker build -f deploy/Dockerfile -t rl-repr .
# PyPI's torch brings its own CUDA, so the host needs only a driver and `--gpus all`.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends libegl1 libgl1-mesa-dri libosmesa6 \
    && rm -rf /var/lib/apt/lists/*

COPY LICENSE README.md constraints.txt pyproject.toml /opt/rl_repr/
COPY actors /opt/rl_repr/actors
COPY cluster /opt/rl_repr/cluster
COPY learner /opt/rl_repr/learner
COPY replay /opt/rl_repr/replay
COPY rl_repr /opt/rl_repr/rl_repr
RUN pip install --no-cache-dir --constraint /opt/rl_repr/constraints.txt /opt/rl_repr

RUN useradd --uid 1000 --create-home work
USER work
WORKDIR /home/work
ENTRYPOINT ["rl-repr"]
