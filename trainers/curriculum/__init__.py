"""The task-level curriculum: the tasks to train at each step. Nothing here imports torch."""
