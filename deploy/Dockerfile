# From the repository's root: docker build -f deploy/Dockerfile -t rl-repr .
# PyPI's torch brings its own CUDA, so the host needs only a driver and `--gpus all`.
FROM python:3.11-slim-bookworm

# learner.compile runs g++ and openssl, and Triton the gcc that g++ brings. KubeRay's probes run
# wget. The rest is to render.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        g++ openssl wget libegl1 libgl1-mesa-dri libopengl0 libosmesa6 libxext6 \
    && rm -rf /var/lib/apt/lists/*

# With `graphics`, Docker mounts NVIDIA's EGL library, but not always the file that names it.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,graphics,utility
RUN echo '{"file_format_version": "1.0.0", "ICD": {"library_path": "libEGL_nvidia.so.0"}}' \
    > /usr/share/glvnd/egl_vendor.d/10_nvidia.json

COPY LICENSE README.md constraints.txt pyproject.toml /opt/rl_repr/
COPY actors /opt/rl_repr/actors
COPY cluster /opt/rl_repr/cluster
COPY learner /opt/rl_repr/learner
COPY replay /opt/rl_repr/replay
COPY rl_repr /opt/rl_repr/rl_repr
RUN pip install --no-cache-dir --constraint /opt/rl_repr/constraints.txt /opt/rl_repr

# A run may have any uid, and libraries still want a user's name and a home for their caches.
RUN useradd --uid 1000 --create-home work && chmod 1777 /home/work
ENV HOME=/home/work USER=work
WORKDIR /home/work
COPY deploy/entrypoint /opt/rl_repr/deploy/entrypoint
ENTRYPOINT ["sh", "/opt/rl_repr/deploy/entrypoint"]
