"""The default learners, which fit an ordinary network on the training side."""
