# The image for ray_job.yaml. docs/cluster.md has the steps, and says how this was tried.
FROM python:3.11-slim-bookworm

# torch compiles with g++, eflomal builds with make, and KubeRay's probes call wget.
# torch's wheel has CUDA's libraries.
RUN apt-get update && apt-get install -y --no-install-recommends g++ make wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/curriculum-search
COPY pyproject.toml constraints.txt README.md ./
COPY curriculum_search curriculum_search
COPY search_spaces search_spaces
COPY trainers trainers
# PyTorch's cu126 index, for a driver before 580 or a V100.
ARG PIP_EXTRA_INDEX_URL
# eflomal's own flags have -march=native, and the nodes' processors may lack what this one has.
RUN MAKEFLAGS='CFLAGS=-Ofast\ -std=gnu99\ -fopenmp' \
    pip install --no-cache-dir --constraint constraints.txt '.[fertility,lexicon,transformers]'

# With this file in its home, Ray does not ask cloud metadata services where it runs.
RUN useradd --create-home --uid 1000 ray && echo '{}' >/home/ray/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/ray
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
# A node's driver is mounted here on GKE, and elsewhere by NVIDIA's runtime for these capabilities.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=/usr/local/nvidia/bin:$PATH
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
