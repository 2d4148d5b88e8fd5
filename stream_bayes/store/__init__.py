"""Counts, positions, per-key state and rejects, in SQLite or PostgreSQL."""
