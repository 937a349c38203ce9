"""The reader of folders of images."""
