"""What the engine does only for experiments."""
