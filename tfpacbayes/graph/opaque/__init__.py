"""Any Keras model as one traced graph, which is checked and digested but not taken apart."""
