"""What a model predicts, classes or a value, and what that means for its loss and its logs."""
