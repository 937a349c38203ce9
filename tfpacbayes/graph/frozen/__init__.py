"""Any frozen model as one digested node at the front of a network, and its cached features."""
