"""A network as plain data: the allow-list, tracing a Keras model, and building one again."""
