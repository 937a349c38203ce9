"""What happens inside `compile` and `fit` of a converted model."""
