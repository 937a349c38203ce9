"""Runs a network with an independent draw of all its weights for each example."""
