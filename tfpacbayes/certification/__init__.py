"""The audit of a model, the count of its examples, and the measurement of its error."""
