"""State, the step, metrics, checkpoints and the loop."""
