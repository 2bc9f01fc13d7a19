"""Where a study runs: a Ray of its own, or a cluster from `ray up`."""
