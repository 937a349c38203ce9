"""Readers of .npz and IDX files."""
