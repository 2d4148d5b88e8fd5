"""Putting the page together from its files."""

import base64
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import PurePath
from string import Template
from typing import Any

import msgspec

from stream_bayes.outputs.page.saved import Origin, saved
from stream_bayes.report import Figure, Part, Report, declarations

_OURS = files(__package__) / "assets"
_MEDIA_TYPES = {".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8"}
# Bars and charts are sized by style attributes.
_POLICY = "default-src 'none'; base-uri 'none'; img-src data:; style-src 'self' 'unsafe-inline'"


def live_page() -> str:
    """The page that asks a server for its figures. It holds none itself."""
    return _page(
        policy=f"{_POLICY}; script-src 'self'; connect-src 'self'",
        style='<link rel="stylesheet" href="assets/page.css">',
        scripts='<script type="module" src="assets/main.js"></script>',
        saved=None,
    )


def static_page(report: Report, origin: Origin) -> str:
    """The page as one file, which asks nothing of any server."""
    # An import map lets the modules find each other with no files to fetch.
    modules = {
        name: "data:text/javascript;base64,"
        + base64.b64encode(code.replace(b'from "./', b'from "')).decode()
        for name, code in _assets().items()
        if name.endswith(".js")
    }
    return _page(
        policy=f"{_POLICY}; script-src 'unsafe-inline' data:",
        style=f"<style>{_assets()['page.css'].decode()}</style>",
        scripts=f'<script type="importmap">{_json({"imports": modules})}</script>\n'
        '<script type="module">import "main.js";</script>',
        saved=saved(report, origin),
    )


def asset(name: str) -> tuple[bytes, str] | None:
    """A file that the live page asks for, and its media type."""
    content = _assets().get(name)
    return None if content is None else (content, _MEDIA_TYPES[PurePath(name).suffix])


@cache
def _assets() -> dict[str, bytes]:
    return {
        file.name: file.read_bytes()
        for file in sorted(_OURS.iterdir(), key=lambda file: file.name)
        if PurePath(file.name).suffix in _MEDIA_TYPES
    }


def _page(*, policy: str, style: str, scripts: str, saved: object) -> str:
    parts = {part.__name__: _described(part) for part in _kinds_of(Part)}
    return Template((_OURS / "page.html").read_text(encoding="utf-8")).substitute(
        policy=policy, style=style, scripts=scripts, given=_json({"parts": parts, "saved": saved})
    )


def _kinds_of(part: type[Part]) -> Iterator[type[Part]]:
    for kind in part.__subclasses__():
        yield kind
        yield from _kinds_of(kind)


def _described(part: type[Part]) -> dict[str, dict[str, Any]]:
    return {
        name: {"meaning": figure.meaning, "unit": figure.unit, "heading": figure.heading}
        for name, figure in declarations(part).items()
        if isinstance(figure, Figure)
    }


def _json(value: object) -> str:
    """JSON that can't end the script element that holds it, or open a comment there."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")
