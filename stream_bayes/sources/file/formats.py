"""Which format a text is in: the one named, or else the one that its start shows."""

import re
from pathlib import PurePath

from stream_bayes.events.parse_options import ParseOptions
from stream_bayes.sources.file import json_documents
from stream_bayes.sources.file.chunks import Splitter
from stream_bayes.sources.file.delimited import Delimited
from stream_bayes.sources.file.header import find_header
from stream_bayes.sources.file.json_documents import JsonBatches, JsonDocuments
from stream_bayes.sources.file.json_lines import JsonLines, is_json
from stream_bayes.sources.file.unpacking import wrong_encoding

_SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "tsv"}
_JSON = re.compile(rb'\A\s*(\{\s*("|\}|\Z)|\[\s*(\{|\]|\n\s*\[|\Z))|^\{\s*"', re.MULTILINE)
_ARRAY_OF_EVENTS = re.compile(rb"\[\s*(\{|\]\s*\Z|\n\s*\[|\Z)")
_OPENS_OBJECT = re.compile(rb'\{\s*\n\s+"|\{[^\n]*[,\[{]\s*\n\s')


def splitter_for(
    head: bytes, name: str, options: ParseOptions, *, enough: bool, whole: bool
) -> Splitter | None:
    """None while the head is too short to tell, unless it is `enough`. `whole`: it is all."""
    start = head.lstrip()
    if not start:
        return JsonLines(options) if enough and not whole else None
    if b"\0" in start[:8]:
        raise wrong_encoding(options.encoding)
    named = options.format or ("csv" if options.separator else None)
    by_suffix = [_SUFFIXES[one] for one in PurePath(name.lower()).suffixes if one in _SUFFIXES]
    form = named or (by_suffix[-1] if by_suffix else None)
    if named == "jsonl":
        return JsonLines(options)
    if form in ("json", "jsonl") or (not named and _looks_like_json(start, form)):
        return _json_splitter(start, form, options, enough)
    lines = head if whole else head[: head.rfind(b"\n") + 1]
    try:
        text = lines.decode()
    except UnicodeDecodeError as error:
        raise wrong_encoding(options.encoding, error) from None
    separator = options.separator or ("\t" if named == "tsv" else None)
    header = find_header(text, separator, enough)
    return header and Delimited(header, options)


def _looks_like_json(start: bytes, form: str | None) -> bool:
    """Without a name to go by, one broken first line mustn't turn JSON Lines into a table."""
    found = _JSON.search(start[:4096])
    return found is not None and (form is None or not found.start())


def _json_splitter(
    start: bytes, form: str | None, options: ParseOptions, enough: bool
) -> Splitter | None:
    line, newline, later = start.partition(b"\n")
    is_line = bool(newline) and is_json(line)
    # An array on the first line, with objects below it, is one bad line of JSON Lines.
    if _ARRAY_OF_EVENTS.match(start) and not (is_line and later.startswith(b"{")):
        return JsonDocuments(json_documents.ARRAY, options)
    if form == "json" and start.startswith(b"[") and not (is_line and later.strip()):
        return JsonDocuments(json_documents.ARRAY, options) if enough or newline else None
    if is_line:
        return JsonLines(options)
    if not (enough or b"\n" in later):
        return None
    if start.startswith(b"{") and json_documents.starts_with_batch(start) and form != "jsonl":
        return JsonBatches(options)
    if _OPENS_OBJECT.match(start):
        return JsonDocuments(json_documents.OBJECTS, options)
    return JsonLines(options)
