"""What the reader of images does to a file, as a graph that an export can hold."""
