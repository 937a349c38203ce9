"""Exact binomial certificates, for networks that were fixed before they met the examples."""
