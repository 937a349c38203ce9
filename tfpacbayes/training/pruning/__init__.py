"""Makes a spike-and-slab posterior really sparse."""
