"""The Ray that a study runs on: a local one, one in a Slurm allocation, or a Ray cluster."""
