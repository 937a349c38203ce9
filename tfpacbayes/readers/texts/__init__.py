"""Free text: in the cells of a table, in files, and in memory."""
