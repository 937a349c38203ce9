"""From a named data set to a certified export."""
