"""What the engine does only for rates."""
