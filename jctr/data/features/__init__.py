"""What each column means, and how its values become a model's inputs."""
