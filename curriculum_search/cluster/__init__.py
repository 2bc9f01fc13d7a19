"""Where a study runs: a Ray of its own, on this machine or on Slurm's nodes, or a Ray cluster."""
