"""Tables 1 and 2 and figures 1 to 7 of Adi et al. (2020): `python -m pipelines.adi --help`."""
