"""The default learner for tables and flat arrays: a blend of four kinds of model."""
