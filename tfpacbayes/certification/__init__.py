"""Audits a model, counts its examples, and measures it for a theorem of `bounds`."""
