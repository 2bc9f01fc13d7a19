# The image for ray_job.yaml. It has not been built; docs/cluster.md has the steps.
FROM python:3.11-slim-bookworm

# torch compiles with g++, and KubeRay's probes call wget. torch's wheel has CUDA's libraries.
RUN apt-get update && apt-get install -y --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/curriculum-search
COPY pyproject.toml constraints.txt README.md ./
COPY curriculum_search curriculum_search
COPY search_spaces search_spaces
COPY trainers trainers
RUN pip install --no-cache-dir --constraint constraints.txt .

# With this file in its home, Ray does not ask cloud metadata services where it runs.
RUN useradd --create-home --uid 1000 ray && echo '{}' >/home/ray/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
# Under KubeRay this lets a pod see the driver's libraries, and only the GPUs that it was given.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
