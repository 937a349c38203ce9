"""Runs our kernels on an accelerator that has JAX and no TensorFlow: `lower`, and then `run`."""
