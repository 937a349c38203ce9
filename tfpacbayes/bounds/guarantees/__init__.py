"""What a certificate says besides its bound on the error."""
