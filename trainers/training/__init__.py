"""Training one model: its batches, optimiser step, loop and checkpoints."""
