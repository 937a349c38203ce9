"""How the pipeline makes a model: one file for each method."""
