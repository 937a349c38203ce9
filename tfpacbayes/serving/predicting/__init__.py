"""`predict`: from any data to the certified predictions, and to what is doubtful about them."""
