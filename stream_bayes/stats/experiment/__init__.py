"""The maths of comparing an experiment's arms."""
