"""Bytes to typed columns: formats, field paths, conditions and times."""
