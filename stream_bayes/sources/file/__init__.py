"""Files as a source of events, and the readers that pipes share with them."""
