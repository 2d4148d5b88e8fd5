"""Files as a source of events, and the readers that pipes share with them."""

from stream_bayes.sources.file.source import FileSource

__all__ = ["FileSource"]
