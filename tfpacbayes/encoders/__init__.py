"""Pretrained encoders: from a name or a folder, through keras-hub, to a function of raw rows."""
