"""One file for each theorem: its formula, and the evidence that it needs."""
