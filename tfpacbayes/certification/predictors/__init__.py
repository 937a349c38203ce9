"""What a certificate can be about. One object is measured, served and verified."""
