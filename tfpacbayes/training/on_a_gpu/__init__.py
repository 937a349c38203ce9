"""What training must do itself, because a GPU or XLA does not."""
