"""The one way to write a file: whole or not at all, and no more open than the one it replaces."""

import contextlib
import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def replaceable(path: Path) -> os.stat_result | None:
    """The status of the file at ``path``, if any. Refuses one that must not be written over."""
    try:
        old = path.stat()
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(old.st_mode):
        raise IsADirectoryError(errno.EISDIR, "This is a folder; name a file in it", str(path))
    if not stat.S_ISREG(old.st_mode):
        raise ValueError(f"{str(path)!r} is a pipe, a device or a socket; name a regular file.")
    # The system lets root write anywhere, so the mode is read as well.
    if not (old.st_mode & 0o222 and os.access(path, os.W_OK)):
        cause = "This file is read-only; make it writable, or choose another name"
        raise PermissionError(errno.EACCES, cause, str(path))
    return old


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Write to a draft beside ``path``, which takes its place if the block ends without an error.

    A symbolic link stays, and the file that it points to is replaced.
    """
    old = replaceable(path)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    mode = 0o666 if old is None else old.st_mode & 0o600
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old is not None:
                _inherit(draft, target, old)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        with contextlib.suppress(OSError):  # it was renamed, or never made
            draft.unlink()


def _inherit(draft: Path, target: Path, old: os.stat_result) -> None:
    """Give the draft the target's owner, group and permissions, as far as this user may."""
    new = draft.stat()
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        with contextlib.suppress(OSError):
            os.chown(draft, -1, old.st_gid)
            os.chown(draft, old.st_uid, -1)
    if draft.stat().st_gid == old.st_gid:
        shutil.copystat(target, draft)  # with any access list
    else:  # the rights of one group must not pass to another
        draft.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)
