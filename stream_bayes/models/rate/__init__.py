"""A rate: every event is a trial."""
