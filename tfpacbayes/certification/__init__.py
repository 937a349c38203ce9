"""The audit of a model, the census of its data, and the measurement of its error."""
