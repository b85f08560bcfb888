"""Wraps the functions that take a path, so that a program sees its files through an overlay.

This keeps a program running that writes outside its scratch folder. It protects nothing: a call
that it misses is for Landlock, or the audit hook, to refuse.
"""

from __future__ import annotations

import _io
import builtins
import functools
import io
import os
import posix
import stat
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from ..adapters.trial_support import NATIVE_FILE_CALLS, FileCall
from ..hooking.import_hooks import AfterImport
from ..hooking.patches import Patches
from .overlay import Overlay

_REPLACING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_FLAGS = {
    "r": os.O_RDONLY,
    "w": _REPLACING,
    "a": os.O_WRONLY | os.O_CREAT,
    "x": os.O_WRONLY | os.O_CREAT | os.O_EXCL,
}
_READS = ("stat", "access", "chdir", "statvfs", "listxattr", "getxattr")
_SETS_ATTRIBUTES = ("chmod", "chown", "utime", "setxattr", "removexattr")
_SQLITE = [FileCall("connect", 0, "database", "a+")]
_NATIVE_CALLS = {"sqlite3": _SQLITE, "sqlite3.dbapi2": _SQLITE, **NATIVE_FILE_CALLS}
_readlink = os.readlink


class Redirects:
    """Installs the wrappers. Each handler takes the wrapped function, and then its arguments."""

    def __init__(self, overlay: Overlay) -> None:
        # A trial inherits the wrappers from the server, and puts its own overlay here.
        self.overlay = overlay
        self._patches = Patches()

    def install(self) -> None:
        handlers: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(_READS, self._read),
            **dict.fromkeys(_SETS_ATTRIBUTES, self._set_attributes),
            **dict.fromkeys(("mkdir", "mkfifo", "mknod"), self._make),
            **dict.fromkeys(("remove", "unlink"), self._remove_file),
            **dict.fromkeys(("rename", "replace"), self._rename),
            **dict.fromkeys(("fchmod", "fchown"), self._set_attributes_of_open_file),
            "lchown": functools.partial(self._set_attributes, follows=False),
            "lstat": functools.partial(self._read, follows=False),
            "readlink": functools.partial(self._read, follows=False),
            "open": self._open_descriptor,
            "truncate": self._truncate,
            "rmdir": self._remove_folder,
            "link": self._link,
            "symlink": self._symlink,
            "listdir": self._listdir,
            "scandir": self._scandir,
        }
        # Imports call `posix` and `_io`. Before 3.11, pathlib keeps the functions that it found.
        accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)
        for name, handler in handlers.items():
            self._wrap(name, handler, os, posix, accessor)
        self._wrap("open", self._open, builtins, io, _io, accessor)
        AfterImport(dict.fromkeys(_NATIVE_CALLS, self._wrap_native_calls)).install()

    def _wrap(self, name: str, handler: Callable[..., Any], *holders: object) -> None:
        original = getattr(holders[0], name, None)
        if original is not None:
            wrapper = _wrapper(original, handler)
            for holder in holders:
                if getattr(holder, name, None) is original:
                    self._patches.replace(holder, name, wrapper)

    def _wrap_native_calls(self, module: ModuleType) -> None:
        for call in _NATIVE_CALLS[module.__name__]:
            *way, name = call.name.split(".")
            holder: object = module
            for part in way:
                holder = getattr(holder, part, None)
            self._wrap(name, functools.partial(self._call_native, call), holder)

    def _call_native(self, call: FileCall, function: Any, /, *args: Any, **named: Any) -> Any:
        if call.keyword in named:
            named[call.keyword] = self._for_native(named[call.keyword], call.mode)
        elif call.position < len(args):
            path = self._for_native(args[call.position], call.mode)
            args = (*args[: call.position], path, *args[call.position + 1 :])
        return function(*args, **named)

    def _for_native(self, path: Any, mode: str) -> Any:
        is_no_file = type(path) is str and path.startswith((":memory:", "file:"))
        return path if is_no_file else _via(self.overlay.for_opening, path, None, _flags_of(mode))

    def _open(self, function: Any, /, file: Any, mode: Any = "r", *args: Any, **named: Any) -> Any:
        opener = named.get("opener")
        if not isinstance(mode, str) or isinstance(file, int):
            return function(file, mode, *args, **named)
        if not opener:
            file = _via(self.overlay.for_opening, file, None, _flags_of(mode))
            return function(file, mode, *args, **named)
        # An opener decides what is opened, through os.open. The audit hook must judge only that.
        name = os.fspath(file)
        named["opener"] = lambda _, flags: opener(name, flags)
        opened = function(os.devnull, mode, *args, **named)
        binary = getattr(opened, "buffer", opened)
        getattr(binary, "raw", binary).name = name
        return opened

    def _open_descriptor(
        self, function: Any, /, path: Any, flags: int, *args: Any, **named: Any
    ) -> Any:
        path = _via(self.overlay.for_opening, path, named.get("dir_fd"), flags)
        return function(path, flags, *args, **named)

    def _truncate(self, function: Any, /, path: Any, length: int) -> Any:
        flags = os.O_WRONLY if length else os.O_WRONLY | os.O_TRUNC
        return function(_via(self.overlay.for_opening, path, None, flags), length)

    def _read(
        self, function: Any, /, path: Any, *args: Any, follows: bool = True, **named: Any
    ) -> Any:
        follows = named.get("follow_symlinks", follows)
        path = _via(self.overlay.for_reading, path, named.get("dir_fd"), follows)
        return function(path, *args, **named)

    def _set_attributes(
        self, function: Any, /, path: Any, *args: Any, follows: bool = True, **named: Any
    ) -> Any:
        if type(path) is int:
            return self._set_attributes_of_open_file(function, path, *args, **named)
        follows = named.get("follow_symlinks", follows)
        own = _via(self.overlay.for_attributes, path, named.get("dir_fd"), follows)
        return None if own is None else function(own, *args, **named)

    def _set_attributes_of_open_file(
        self, function: Any, /, fd: int, *args: Any, **named: Any
    ) -> Any:
        """Skips fchmod or fchown on an original: Landlock allows them on a read-only descriptor."""
        path = _readlink(f"/proc/self/fd/{fd}") if os.fstat(fd).st_nlink else ""
        is_original = path.startswith("/") and not self.overlay.is_writable(path)
        return None if is_original else function(fd, *args, **named)

    def _make(self, function: Any, /, path: Any, *args: Any, **named: Any) -> Any:
        return function(_via(self.overlay.for_making, path, named.get("dir_fd")), *args, **named)

    def _symlink(self, function: Any, /, src: Any, dst: Any, *args: Any, **named: Any) -> Any:
        return function(
            src, _via(self.overlay.for_making, dst, named.get("dir_fd")), *args, **named
        )

    def _remove_file(self, function: Any, /, path: Any, *, dir_fd: int | None = None) -> Any:
        full = absolute(path, dir_fd)
        return self.overlay.remove_file(full) if full else function(path)

    def _remove_folder(self, function: Any, /, path: Any, *, dir_fd: int | None = None) -> Any:
        full = absolute(path, dir_fd)
        return self.overlay.remove_folder(full) if full else function(path)

    def _rename(self, function: Any, /, src: Any, dst: Any, **named: Any) -> Any:
        old, new = absolute(src, named.get("src_dir_fd")), absolute(dst, named.get("dst_dir_fd"))
        return self.overlay.rename(old, new) if old and new else function(src, dst, **named)

    def _link(self, function: Any, /, src: Any, dst: Any, **named: Any) -> Any:
        old, new = absolute(src, named.get("src_dir_fd")), absolute(dst, named.get("dst_dir_fd"))
        return self.overlay.link(old, new) if old and new else function(src, dst, **named)

    def _listdir(self, function: Any, /, path: Any = None) -> Any:
        names = self._changed_listing(path)
        return function(path) if names is None else names

    def _scandir(self, function: Any, /, path: Any = None) -> Any:
        names = self._changed_listing(path)
        if names is None:
            return function(path)
        return _Entries([_Entry("." if path is None else path, name) for name in names])

    def _changed_listing(self, path: Any) -> list[Any] | None:
        full = absolute(".", path) if type(path) is int or path is None else absolute(path, None)
        names = self.overlay.changed_listing(full) if full else None
        return list(map(os.fsencode, names)) if names and type(path) is bytes else names


class _Wrapper:
    """Wraps a built-in function. Like that function, it does not become a method in a class."""

    def __init__(self, function: Any, handler: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._handler = function, handler

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        return self._handler(self._function, *args, **named)

    def __reduce__(self) -> str:
        return str(self._function.__name__)


def _wrapper(function: Any, handler: Callable[..., Any]) -> Callable[..., Any]:
    if type(function) is not FunctionType:
        return _Wrapper(function, handler)
    return functools.wraps(function)(lambda *args, **named: handler(function, *args, **named))


class _Entry:
    """An `os.DirEntry` of a folder that the program has changed."""

    def __init__(self, folder: Any, name: Any) -> None:
        self._folder = folder if type(folder) is int else None
        self.name = name
        self.path = name if type(folder) is int else os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, dir_fd=self._folder, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISDIR(self._mode(follow_symlinks))

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return stat.S_ISREG(self._mode(follow_symlinks))

    def is_symlink(self) -> bool:
        return stat.S_ISLNK(self._mode(False))

    def is_junction(self) -> bool:
        return False

    def _mode(self, follow: bool) -> int:
        try:
            return self.stat(follow_symlinks=follow).st_mode
        except OSError:
            return 0


class _Entries:
    """The iterator that `os.scandir` returns for a folder that the program has changed."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[_Entry]:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _flags_of(mode: str) -> int:
    flags = next((_FLAGS[letter] for letter in mode if letter in _FLAGS), os.O_RDONLY)
    return flags & ~os.O_WRONLY | os.O_RDWR if "+" in mode else flags


def absolute(path: Any, folder: int | None) -> str | None:
    """An argument as an absolute path. None for a descriptor, a stream, or anything else."""
    text = os.fsdecode(path) if isinstance(path, (str, bytes, os.PathLike)) else ""
    if not text or text.startswith("/"):
        return text or None
    return f"{os.getcwd() if folder is None else _readlink(f'/proc/self/fd/{folder}')}/{text}"


def _via(find: Callable[..., str | None], path: Any, folder: int | None, *args: Any) -> Any:
    """A path as the overlay maps it. One that it leaves alone stays the object that it was."""
    full = absolute(path, folder)
    if full is None:
        return path
    found = find(full, *args)
    return path if found == full else found
