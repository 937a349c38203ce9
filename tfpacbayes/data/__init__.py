"""Examples in memory: checked batches, fingerprints and splits."""
