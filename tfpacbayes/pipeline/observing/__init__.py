"""Observer: what the exported predictor does on the counted examples. None of it is a guarantee."""
