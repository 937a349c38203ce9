"""The values that each part of the report shows."""
