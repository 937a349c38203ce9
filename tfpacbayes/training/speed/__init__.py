"""What makes a training step quick. None of it changes what is computed."""
