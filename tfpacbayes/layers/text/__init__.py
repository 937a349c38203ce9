"""Fixed layers for the text columns of a table."""
