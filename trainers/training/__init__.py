"""Training one model along a training_spec: its batches, step, loop and checkpoints."""
