"""Readers of CSV and TSV files, and of DataFrames."""
