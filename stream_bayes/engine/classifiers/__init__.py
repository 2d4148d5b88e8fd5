"""What the engine does only for classifiers."""
