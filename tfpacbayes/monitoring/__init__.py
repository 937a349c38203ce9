"""After the certificate: compares two exports, and watches one on new data."""
