"""Export, load and verify certified SavedModels."""
