"""A file's partition in the store, and the reasons to match a file on disk to it."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePath

from stream_bayes.sources.file.identity import FileIdentity
from stream_bayes.sources.file.listing import File, Pattern, files_at, unrotated
from stream_bayes.sources.source import BEGINNING

_BACKUPS = ("~", ".bak", ".orig")


@dataclass
class FileHistory:
    """What this process has seen happen to a file. It outlasts a rewind."""

    followed: bool = False
    replaced: bool = False
    """Whether other events have taken its place at its path."""


@dataclass
class Partition:
    identity: FileIdentity
    history: FileHistory
    min_offset: int = BEGINNING
    max_offset: int = 0
    file: File | None = None
    moved: bool = False
    """Whether the store has yet to learn its file's new path."""
    stat_untrusted: bool = False
    """Whether its file turned out to have changed, whatever its stat says."""


class MatchReason(IntEnum):
    """The strongest first."""

    RENAMED = 1
    WRITTEN_AGAIN = 2
    COPIED = 3


def match_reason(
    partition: Partition, file: File, pattern: Pattern, latest: Partition | None
) -> MatchReason | None:
    """Why this may be the partition's file. `latest` is the one last read at the file's path."""
    identity, distinct = partition.identity, partition.identity.content.has_distinct_records
    same_time = identity.stat.modified == file.stat.modified
    if file.path.endswith(_BACKUPS) and file.path != identity.path:
        return None  # An editor moved the old file aside.
    if file.path in (identity.origin, identity.path) and (
        latest is partition or distinct or same_time
    ):
        return MatchReason.WRITTEN_AGAIN
    if file.path == identity.origin:
        return None
    rotated = unrotated(file.path) in (unrotated(identity.origin), unrotated(identity.path))
    # An inode is used again once its file is deleted, so it proves little by itself.
    corroborated = rotated or same_time or distinct or partition.history.followed
    if identity.stat.inode == file.stat.inode and (corroborated or _extends_name(file, identity)):
        return MatchReason.RENAMED
    if rotated:
        renamed = same_time or (file.stat.modified >= identity.stat.modified and not distinct)
        return MatchReason.RENAMED if renamed else MatchReason.COPIED
    if base_name(file.path) != base_name(identity.origin):
        return None
    folder_copied = same_time and not pattern.covers(identity.origin)
    folder_moved = distinct and not files_at([identity.path])
    return MatchReason.COPIED if folder_copied or folder_moved else None


def base_name(path: str) -> str:
    """A name that neither rotation nor a move to another folder changes."""
    return PurePath(unrotated(path)).name


def _extends_name(file: File, identity: FileIdentity) -> bool:
    """Whether its name is the old one with more: `a-1.log` or `a.log.done` for `a.log`."""
    name, stem = PurePath(file.path).name, PurePath(identity.origin).stem
    return name.startswith(stem) and not name[len(stem) :][:1].isalnum()
