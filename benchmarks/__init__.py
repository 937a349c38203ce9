"""Timings of tfpacbayes beside its baselines. Run `python -m benchmarks`."""
