"""Frozen layers that hold the default learner's models for tables."""
