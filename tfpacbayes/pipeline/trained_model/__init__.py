"""What `tfpacbayes certify` does: a hold-out certificate for a trained model in a file."""
