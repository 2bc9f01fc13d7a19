"""Training one model along a trajectory: its batches, step, loop and checkpoints."""
