"""The Keras model that trains under a bound, and all that makes or speeds up one."""
