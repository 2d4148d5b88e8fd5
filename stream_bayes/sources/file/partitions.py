"""A file's partition in the store, and the reasons for which a file may be taken for its file."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import PurePath

from stream_bayes.sources.file.listing import File, Pattern, files_at, unrotated
from stream_bayes.sources.file.marks import Mark
from stream_bayes.sources.source import BEGINNING

_BACKUPS = ("~", ".bak", ".orig")


@dataclass
class Sighting:
    """What this process has seen happen to a file. It outlasts a rewind."""

    followed: bool = False
    replaced: bool = False
    """Whether other events have taken its place at its path."""


@dataclass
class Partition:
    mark: Mark
    sighting: Sighting
    resume: int = BEGINNING
    max_offset: int = 0
    file: File | None = None
    moved: bool = False
    """Whether the store has yet to learn its file's new path."""
    doubted: bool = False
    """Whether its file turned out to have changed, whatever its stamp says."""


class Claim(IntEnum):
    """The strongest first."""

    RENAMED = 1
    WRITTEN_AGAIN = 2
    COPIED = 3


def claim_of(partition: Partition, file: File, pattern: Pattern, is_latest: bool) -> Claim | None:
    """Why this may be the partition's file. `is_latest`: no other was read at this path since."""
    mark, telling = partition.mark, partition.mark.content.is_telling
    same_time = mark.stamp.modified == file.stamp.modified
    if file.path.endswith(_BACKUPS) and file.path != mark.path:
        return None  # An editor moved the old file aside.
    if file.path in (mark.home, mark.path) and (is_latest or telling or same_time):
        return Claim.WRITTEN_AGAIN
    if file.path == mark.home:
        return None
    rotated = unrotated(file.path) in (unrotated(mark.home), unrotated(mark.path))
    # An inode is used again once its file is deleted, so it proves little by itself.
    vouched = rotated or same_time or telling or partition.sighting.followed or _is_kin(file, mark)
    if mark.stamp.inode == file.stamp.inode and vouched:
        return Claim.RENAMED
    if rotated:
        is_newer = file.stamp.modified >= mark.stamp.modified
        return Claim.RENAMED if same_time or (is_newer and not telling) else Claim.COPIED
    if family(file.path) != family(mark.home):
        return None
    folder_copied = same_time and not pattern.covers(mark.home)
    folder_moved = telling and not files_at([mark.path])
    return Claim.COPIED if folder_copied or folder_moved else None


def family(path: str) -> str:
    """A name that neither rotation nor a move to another folder changes."""
    return PurePath(unrotated(path)).name


def _is_kin(file: File, mark: Mark) -> bool:
    """Whether its name is the old one with more: `a-1.log` or `a.log.done` for `a.log`."""
    name, stem = PurePath(file.path).name, PurePath(mark.home).stem
    return name.startswith(stem) and not name[len(stem) :][:1].isalnum()
