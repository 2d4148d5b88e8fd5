"""Maths on arrays. Nothing here knows about events, stores or reports."""
