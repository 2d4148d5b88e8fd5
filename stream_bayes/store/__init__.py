"""Counts, checkpoints, facts and rejects, in SQLite or PostgreSQL."""
