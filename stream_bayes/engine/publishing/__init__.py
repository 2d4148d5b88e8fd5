"""Finding what has changed, logging it, and sending it on."""
