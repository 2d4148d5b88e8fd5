"""The page: served live, or written as one file. Its code is in assets/."""

from stream_bayes.outputs.page.assembly import asset, live_page, static_page
from stream_bayes.outputs.page.saved import Origin

__all__ = ["Origin", "asset", "live_page", "static_page"]
