"""Tables: CSV files, workbooks, Parquet files and DataFrames.

Each format becomes a `table.Table`. `formats` finds how each column is written, and `examples`
makes the rows and the labels.
"""
