"""What `tfpacbayes analyze` does."""
