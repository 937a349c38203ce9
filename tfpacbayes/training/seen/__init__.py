"""What `fit` learns of its examples before training, and what the model remembers of them."""
