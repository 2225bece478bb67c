"""What follows the training loop, and may steer or end it."""
