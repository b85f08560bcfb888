"""A copy-on-write view of the file system: changes outside the writable folders go to a shadow.

The shadow folder holds all of the state, so a job's processes share the view and none grows by it.

    written/PATH         what the program has made or changed at PATH
    deleted/PATH/.gone   says that it has deleted the original at PATH
    original/PATH        never exists; a link to it stands for the unchanged file at PATH
    spared               the names that were in /dev/shm before the program began
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Sequence
from threading import get_ident
from types import SimpleNamespace
from typing import Any, NamedTuple

from .landlock import DEVICE_FOLDERS, SHARED_MEMORY

REFUSAL = "leakrepro refuses a write outside its scratch folder"
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Every trial would copy it anew.
LARGEST_COPIED_BYTES = 256 * 1024**2
# The start of the target of a link that stands in for a file or folder too large to copy.
STAND_IN = "/./"

_WRITTEN, _DELETED, _ORIGINAL, _SPARED = "/written", "/deleted", "/original", "/spared"
_GONE = "/.gone"
_MOST_LINKS = 40
_DEVICES = tuple(folder + "/" for folder in DEVICE_FOLDERS)
# The functions as they were before any was redirected.
_os: Any = SimpleNamespace(**vars(os))


class _Place(NamedTuple):
    """A path as the program sees it, and where its content really lies."""

    # As the program knows it, with links resolved. The root is "".
    path: str
    # Where its content lies. Nothing is there if the program is to see nothing.
    actual: str
    is_writable: bool
    # Whether the program has deleted the original, or a folder above it.
    is_gone: bool


_ROOT = _Place("", "/", False, False)


def make_shadow(shadow: str) -> None:
    os.makedirs(shadow, exist_ok=True)
    with open(shadow + _SPARED, "wb") as spared:
        spared.write(os.fsencode("/".join(_names_in(SHARED_MEMORY))))


def way_through_shadow(shadow: str, source: str) -> str:
    """A target for a link that shows `source` to Python, but leads native code into the shadow."""
    source = os.path.realpath(source)
    target = shadow + _WRITTEN + source
    os.makedirs(target if os.path.isdir(source) else os.path.dirname(target), exist_ok=True)
    return STAND_IN + target[1:]


def changes_in(shadow: str) -> list[str]:
    """The outermost paths that the program would have made, changed or deleted."""
    changed = []
    for folder, folders, names in os.walk(shadow + _WRITTEN):
        home = folder[len(shadow + _WRITTEN) :]
        new = [name for name in folders if not os.path.isdir(f"{home}/{name}")]
        folders[:] = [name for name in folders if name not in new]
        changed += [f"{home}/{name}" for name in names + new]
    for folder, folders, names in os.walk(shadow + _DELETED):
        if names:
            folders.clear()
            changed.append(folder[len(shadow + _DELETED) :])
    return sorted(set(changed))


class Overlay:
    """Maps the program's absolute paths onto the shadow folder.

    The methods named `for_...` return the path to give to the kernel for that kind of call.
    """

    def __init__(self, shadow: str, writable: Sequence[str], has_landlock: bool) -> None:
        self._written, self._deleted = shadow + _WRITTEN, shadow + _DELETED
        self._original = shadow + _ORIGINAL
        self._writable = tuple(os.path.join(one, "") for one in (*writable, shadow))
        self._has_landlock = has_landlock
        with open(shadow + _SPARED, "rb") as spared:
            self._spared = frozenset(os.fsdecode(spared.read()).split("/"))

    def spares_originals(self, path: str, follow: bool) -> bool:
        """Whether the kernel may be asked to change this path as it stands."""
        if os.path.normpath(path).startswith(self._written + "/"):
            return True
        place = self._find(path, follow)
        if follow and stat.S_ISDIR(_mode_at(place.actual)):  # tempfile opens the folder, by name
            return True
        return place.is_writable or (
            self._is_own(place) and _unless_same(place.actual, path, follow) == path
        )

    def for_reading(self, path: str, follow: bool = True) -> str:
        if follow and not self._is_in_use():
            return path
        place = self._find(path, follow)
        if not follow and _link_at(place.actual).startswith(STAND_IN):
            place = self._find(_link_at(place.actual), follow=False)
        return _unless_same(place.actual, path, follow)

    def for_opening(self, path: str, flags: int) -> str:
        if not flags & WRITING:
            return self.for_reading(path, not flags & os.O_NOFOLLOW)
        is_exclusive = bool(flags & os.O_CREAT and flags & os.O_EXCL)
        follow = not (is_exclusive or flags & os.O_NOFOLLOW)
        place = self._find(path, follow)
        if place.is_writable:
            return _unless_same(place.actual, path, follow)
        mode = _mode_at(place.actual)
        if not mode and not flags & os.O_CREAT:
            raise _error(errno.ENOENT, path)
        if mode and is_exclusive:
            raise _error(errno.EEXIST, path)
        if stat.S_ISLNK(mode):
            raise _error(errno.ELOOP, path)
        target = self._room_for(place)
        if stat.S_ISDIR(mode):  # for a file without a name; any other write fails as it should
            _make_folders(target)
        elif mode and place.actual != target:
            is_kept = stat.S_ISREG(mode) and not flags & os.O_TRUNC
            size = _os.stat(place.actual).st_size if is_kept else 0
            if size > LARGEST_COPIED_BYTES and flags & os.O_RDWR:
                if self._has_landlock:  # a library may go on to read it only, as SQLite does
                    return place.actual
                raise PermissionError(errno.EACCES, REFUSAL, path)
            _copy(place.actual, target, size, with_content=size <= LARGEST_COPIED_BYTES)
        return target

    def for_making(self, path: str) -> str:
        """The path at which to make a folder, a link or a pipe."""
        place = self._find(path.rstrip("/"), follow=False)
        if _mode_at(place.actual):
            raise _error(errno.EEXIST, path)
        return self._room_for(place)

    def for_attributes(self, path: str, follow: bool) -> str | None:
        """The path whose mode, owner or times to set. None for an original, which is not copied."""
        place = self._existing(path, follow)
        return place.actual if self._is_own(place) else None

    def changed_listing(self, path: str) -> list[str] | None:
        """A folder's names as the program is to see them. None if the kernel's listing is right."""
        if not self._is_in_use():
            return None
        place = self._find(path, follow=True)
        shadows = (self._written + place.path, self._deleted + place.path)
        if place.is_writable or not any(map(_mode_at, shadows)):
            return None if _unless_same(place.actual, path, True) == path else self._listing(place)
        return self._listing(place)

    def remove_file(self, path: str) -> None:
        place = self._existing(path, follow=False)
        if stat.S_ISDIR(_mode_at(place.actual)):
            raise _error(errno.EISDIR, path)
        self._remove(place)

    def remove_folder(self, path: str) -> None:
        place = self._existing(path.rstrip("/"), follow=False)
        is_stand_in = _link_at(place.actual).startswith(STAND_IN)
        if self._listing(self._find(path, follow=True) if is_stand_in else place):
            raise _error(errno.ENOTEMPTY, path)
        self._remove(place)

    def link(self, source: str, destination: str) -> None:
        """Makes a hard link, but only a stand-in for an original, which a link could write to."""
        place, target = self._existing(source, follow=True), self.for_making(destination)
        if self._is_own(place):
            with contextlib.suppress(OSError):
                _os.link(place.actual, target)
                return
        self._duplicate(place, target)

    def rename(self, source: str, destination: str) -> None:
        old = self._existing(source.rstrip("/"), follow=False)
        new = self._find(destination.rstrip("/"), follow=False)
        if old.path == new.path:
            return
        if new.path.startswith(old.path + "/"):
            raise _error(errno.EINVAL, source)
        is_folder = stat.S_ISDIR(_mode_at(old.actual))
        if not is_folder and stat.S_ISDIR(_mode_at(new.actual)):
            raise _error(errno.EISDIR, destination)
        target = self._room_for(new)
        if (old.is_writable and new.is_writable) or (self._is_own(old) and not is_folder):
            try:
                _os.replace(old.actual, target)
                self._hide_original(old)
                return
            except OSError as error:
                if error.errno != errno.EXDEV:  # another disk, or Landlock's first version
                    raise
        if is_folder:
            if _mode_at(new.actual):
                self.remove_folder(new.path)
            _make_folders(target)
            for name in self._listing(old):
                self.rename(f"{old.path}/{name}", f"{new.path}/{name}")
        else:
            self._duplicate(old, target)
        self._remove(old)

    def is_writable(self, path: str) -> bool:
        if (path + "/").startswith(self._writable):
            return True
        if path.startswith(SHARED_MEMORY + "/"):
            return path[len(SHARED_MEMORY) + 1 :].partition("/")[0] not in self._spared
        return path.startswith(_DEVICES) and path != SHARED_MEMORY

    def _is_in_use(self) -> bool:
        return bool(_os.access(self._written, os.F_OK) or _os.access(self._deleted, os.F_OK))

    def _is_own(self, place: _Place) -> bool:
        return place.is_writable or place.actual == self._written + place.path

    def _existing(self, path: str, follow: bool) -> _Place:
        place = self._find(path, follow)
        if not _mode_at(place.actual):
            raise _error(errno.ENOENT, path)
        return place

    def _find(self, path: str, follow: bool) -> _Place:
        """Walks a path as the kernel does. `follow` says whether a link at its end is followed."""
        pending, way, links = path.split("/")[::-1], [_ROOT], 0
        while pending:
            name = pending.pop()
            if name == "..":
                way = way[:-1] or way
            elif f"{way[-1].path}/{name}" == self._written:
                way = [_ROOT]
            elif name not in ("", "."):
                place = self._child(way[-1], name)
                # The links in /proc lead to things that may have no path.
                is_followed = (follow or pending) and not place.path.startswith("/proc/")
                target = _link_at(place.actual) if is_followed else ""
                if not target:
                    way.append(place)
                    continue
                if (links := links + 1) > _MOST_LINKS:
                    raise _error(errno.ELOOP, path)
                pending += target.split("/")[::-1]
                way = [_ROOT] if target.startswith("/") else way
        return way[-1]

    def _child(self, parent: _Place, name: str) -> _Place:
        path = f"{parent.path}/{name}"
        if self.is_writable(path):
            return _Place(path, path, True, False)
        is_gone = parent.is_gone or _os.access(self._deleted + path + _GONE, os.F_OK)
        actual = self._written + path
        mode = _mode_at(actual)
        if stat.S_ISLNK(mode) and (target := _link_at(actual)).startswith(self._original + "/"):
            actual = target[len(self._original) :]
        elif not is_gone and (not mode or (stat.S_ISDIR(mode) and stat.S_ISDIR(_mode_at(path)))):
            actual = path
        return _Place(path, actual, False, is_gone)

    def _listing(self, folder: _Place) -> list[str]:
        if not stat.S_ISDIR(mode := _mode_at(folder.actual)):
            raise _error(errno.ENOTDIR if mode else errno.ENOENT, folder.path)
        names = {*_os.listdir(folder.actual)}
        if not folder.is_writable:
            names.update(_names_in(self._written + folder.path))
            deleted = names.intersection(_names_in(self._deleted + folder.path))
            names -= {name for name in deleted if not _mode_at(self._child(folder, name).actual)}
        return sorted(names)

    def _room_for(self, place: _Place) -> str:
        """The path of the program's own version of a file, with the folders above it made."""
        if place.is_writable:
            return place.path
        parent = self._find(place.path.rpartition("/")[0], follow=True)
        if not stat.S_ISDIR(mode := _mode_at(parent.actual)):
            raise _error(errno.ENOTDIR if mode else errno.ENOENT, place.path)
        _make_folders(self._written + parent.path)
        return self._written + place.path

    def _duplicate(self, place: _Place, target: str) -> None:
        text = _link_at(place.actual)
        if not text and not self._is_own(place) and target.startswith(self._written + "/"):
            text = self._original + place.actual
        if text:
            _os.symlink(text, partial := _partial_name(target))
            _os.replace(partial, target)
        else:
            _copy(place.actual, target, _os.stat(place.actual).st_size, with_content=True)

    def _remove(self, place: _Place) -> None:
        own = place.path if place.is_writable else self._written + place.path
        if mode := _mode_at(own):
            (_os.rmdir if stat.S_ISDIR(mode) else _os.unlink)(own)
        self._hide_original(place)

    def _hide_original(self, place: _Place) -> None:
        if not (place.is_writable or place.is_gone) and _mode_at(place.path):
            _make_folders(self._deleted + place.path)
            _os.close(_os.open(self._deleted + place.path + _GONE, os.O_CREAT | os.O_WRONLY, 0o600))


def _unless_same(actual: str, path: str, follow: bool) -> str:
    """The actual path, or the program's spelling if both name one file, since errors show it."""
    look = _os.stat if follow else _os.lstat
    found = []
    for one in (actual, path):
        with contextlib.suppress(OSError):
            found.append(look(one)[stat.ST_INO : stat.ST_DEV + 1])
    if len(found) == 2:
        return path if found[0] == found[1] else actual
    return path if actual == os.path.normpath(path) else actual


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def _mode_at(path: str) -> int:
    """A path's mode, without following a link; 0 if nothing is there."""
    try:
        return int(_os.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _link_at(path: str) -> str:
    return str(_os.readlink(path)) if stat.S_ISLNK(_mode_at(path)) else ""


def _names_in(folder: str) -> list[str]:
    try:
        return list(_os.listdir(folder))
    except OSError:
        return []


def _make_folders(path: str) -> None:
    if not _mode_at(path):
        _make_folders(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):  # another rank was quicker
            _os.mkdir(path)


def _partial_name(target: str) -> str:
    return f"{os.path.dirname(target)}/.partial-{os.getpid()}-{get_ident()}"


def _copy(source: str, target: str, size: int, with_content: bool) -> None:
    """Copies a file so that others see all of it or none. Without content, it is a sparse file."""
    partial = _partial_name(target)
    with contextlib.ExitStack() as cleanup:
        mode = stat.S_IMODE(_os.stat(source).st_mode) | stat.S_IWUSR
        cleanup.callback(_os.close, copy := _os.open(partial, os.O_WRONLY | os.O_CREAT, mode))
        if with_content and size:
            cleanup.callback(_os.close, original := _os.open(source, os.O_RDONLY))
            while _os.sendfile(copy, original, None, size):
                pass
        else:
            _os.ftruncate(copy, size)
    _os.replace(partial, target)
