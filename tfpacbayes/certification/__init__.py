"""The audit of a model, valid Monte Carlo, certification and learned priors."""
