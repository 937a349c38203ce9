"""The names of classes, and their order."""
