"""The quick way through the unremarkable lines of a text file. It imports pyarrow."""
