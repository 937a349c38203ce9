"""From files and DataFrames to examples. Nothing is fitted, and no stored code is run."""
