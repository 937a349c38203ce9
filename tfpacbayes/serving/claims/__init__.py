"""For each theorem: what an export serves, and how its evidence is checked again."""
