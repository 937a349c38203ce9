"""What the user asks a run to certify, and whether its certificate is good enough."""
