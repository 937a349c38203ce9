"""Counts how often the same rows have been certified, and gives each attempt a share of delta."""

from tfpacbayes.pipeline.attempts.ledger import Attempt, record

__all__ = ["Attempt", "record"]
