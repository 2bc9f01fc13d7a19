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
RUN pip install --no-cache-dir --constraint constraints.txt '.[fertility,lexicon,transformers]'

# With this file in its home, Ray does not ask cloud metadata services where it runs.
RUN useradd --create-home --uid 1000 ray && echo '{}' >/home/ray/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
# A node's driver is mounted here on GKE, and elsewhere by NVIDIA's runtime for these capabilities.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=/usr/local/nvidia/bin:$PATH
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
