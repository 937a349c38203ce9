"""From files and DataFrames to examples. Nothing is fitted, and no stored code is run.

Training and predicting read alike. `sources` finds the reader of a format. That gives named
columns, `roles` says what each is for, and `labels` numbers the classes. Whatever the model's
`Schema` gives is followed, and the rest is found from the data.
"""
