"""A worked study of priors and objectives."""
