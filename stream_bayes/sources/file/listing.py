"""The files that a path or glob names, and those that they were rotated to."""

import fnmatch
import glob
import os
import re
import stat
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from stream_bayes.errors import SourceError, did_you_mean

_WILDCARD = re.compile(r"[*?[]")
_ROTATED = re.compile(r"(.+?)([._-][0-9][0-9_.T-]*|\.old)?(\.gz)?", re.DOTALL)
_DIGITS = re.compile(r"([0-9]+)")


class FileStat(NamedTuple):
    inode: int
    size: int
    modified: int


class File(NamedTuple):
    path: str
    device: int
    stat: FileStat

    @property
    def key(self) -> tuple[int, int]:
        return self.device, self.stat.inode


def file_of(path: str, status: os.stat_result) -> File:
    return File(path, status.st_dev, FileStat(status.st_ino, status.st_size, status.st_mtime_ns))


def files_at(paths: Iterable[str]) -> list[File]:
    """Those that are files, and each once, however many links lead to it."""
    found: dict[tuple[int, int], File] = {}
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116  Making a Path costs more than the call.
        except OSError:
            continue
        if stat.S_ISREG(status.st_mode):
            file = file_of(path, status)
            found.setdefault(file.key, file)
    return list(found.values())


def unrotated(path: str) -> str:
    """The path without what rotation adds: `a.log` for `a.log.2.gz` and `a.log-20250131`."""
    folder, name = os.path.split(path)
    found = _ROTATED.fullmatch(name)
    # Without an extension before it, a number is part of the name: `part-1`.
    base = found[1] if found and "." in found[1] else name.removesuffix(".gz")
    return f"{folder}{os.sep}{base}"


def read_order(file: File) -> tuple[list[str | int], int]:
    """By name, with 2 before 10; and a log's rotated files oldest first."""
    parts = _DIGITS.split(unrotated(file.path))
    return [int(part) if n % 2 else part for n, part in enumerate(parts)], file.stat.modified


class Pattern:
    def __init__(self, typed: str) -> None:
        self.typed = typed
        path = self._path = Path(os.path.expanduser(typed))  # noqa: PTH111  Path's raises on ~name.
        self.is_glob = bool(_WILDCARD.search(typed)) and not os.path.lexists(path)
        parts = path.parts
        # The folder of a config may have a bracket in its name, and is no pattern.
        fixed = next(
            (n for n in range(len(parts) - 1) if self._is_wild(Path(*parts[: n + 1]))),
            len(parts) - 1,
        )
        self._folder = Path(*parts[:fixed]).resolve()
        self._rest = str(Path(*parts[fixed:]))

    def files(self) -> list[File]:
        if not self.is_glob:
            return files_at([str(self._folder / self._rest)])
        names = glob.glob(self._rest, root_dir=self._folder, recursive=True)  # noqa: PTH207
        folder = str(self._folder).rstrip(os.sep)
        # Excel keeps a lock file, ~$NAME, beside a workbook that is open.
        return files_at(f"{folder}{os.sep}{name}" for name in sorted(names) if "~$" not in name)

    def covers(self, path: str) -> bool:
        if not self.is_glob:
            return path == str(self._folder / self._rest)
        rest = self._rest.replace(f"**{os.sep}", "*")
        return fnmatch.fnmatchcase(path, str(Path(glob.escape(str(self._folder)), rest)))

    def may_match_later(self) -> bool:
        return self.is_glob and self._folder.is_dir()

    def nothing_found(self) -> SourceError:
        path = self._path
        if os.path.isdir(path):  # noqa: PTH112  Unlike Path's, it never raises.
            suffixes = sorted(file.suffix for file in path.glob("*.*"))
            example = path / f"*{statistics.mode(suffixes or ['.csv'])}"
            return SourceError(f"{self.typed} is a folder. Name its files, as in '{example}'.")
        missing = path
        while missing.parent != missing and not os.path.exists(missing.parent):  # noqa: PTH110
            missing = missing.parent
        try:
            names = [other.name for other in missing.parent.iterdir() if other.name[0] != "."]
        except OSError as error:
            return SourceError(f"{missing.parent}: {error.strerror}.")
        what = "no file matches" if self.is_glob else "there is no such file"
        return SourceError(f"{self.typed}: {what}.{did_you_mean(missing.name, names)}")

    def _is_wild(self, folder: Path) -> bool:
        return self.is_glob and bool(_WILDCARD.search(folder.name)) and not os.path.lexists(folder)
