"""What a certificate can bound, besides the error."""
