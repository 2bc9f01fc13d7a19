"""Which tasks are trained at which step. Pure Python: nothing here imports torch."""
