"""Takes home folders, user and host names, and secrets out of text."""

from __future__ import annotations

import builtins
import keyword
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from leakrepro.launch.run_header import identity
from leakrepro.redaction.redactor import Redactor

# Not "~": a program that makes its output folder would leave one of that name to be removed.
HOME = "HOME"
# A name that is also a word of programs cannot be replaced wherever it stands.
_ORDINARY = {
    *"ada adam admin app base bert build cpu cuda data debian default dev docker gpu guest "  # noqa: SIM905
    "head host jovyan lab linux local login main master model node python pytorch rank "
    "ray root runner server torch train trainer ubuntu user val worker".split(),
    *dir(builtins),
    *keyword.kwlist,
    *sys.stdlib_module_names,
}
_ANY_HOME = re.compile(r"(?<![\w.])/(?:home|Users)/[\w.@-]+")
_PATH_OR_ADDRESS = re.compile(r"""(?<![\w.])/[^\s"']+|(?<![\w.-])[\w.-]+@[\w.-]+""")
_LOOPBACK = re.compile(r"localhost.*|127\.[\d.]+|0\.0\.0\.0|")


class Scrubber:
    """Masks the names in `identities`, which are those of the run's machines, and this one's."""

    def __init__(
        self,
        identities: Iterable[Mapping[str, str]],
        folders: Mapping[Path, str],
        redactor: Redactor,
    ):
        self.redactor = redactor
        known = [*identities, identity()]
        homes = {Path(one["home"]): HOME for one in known if one.get("home")}
        stand_ins = {**homes, **folders}
        stand_ins |= {Path(os.path.realpath(path)): name for path, name in stand_ins.items()}
        self._folders = {str(path): name for path, name in stand_ins.items() if path.parts[1:]}
        self._folder = _any_of(self._folders, r"(?<![\w.])", r"(?![\w.-]*\w)")
        hosts = [one["host"] for one in known if not _LOOPBACK.fullmatch(one.get("host", ""))]
        hosts += [host.partition(".")[0] for host in hosts if not host[0].isdigit()]
        users = [one["user"] for one in known if one.get("user")]
        self._names = {**dict.fromkeys(hosts, "HOST"), **dict.fromkeys(users, "USER")}
        rare = [name for name in self._names if len(name) > 2 and name not in _ORDINARY]
        self._rare_name, self._any_name = (
            _any_of(names, r"(?<![^\W_])", r"(?![^\W_])") for names in (rare, self._names)
        )

    def __call__(self, text: str) -> str:
        return self.without_names(self.redactor.known.mask(text))

    def without_names(self, text: str) -> str:
        text = _ANY_HOME.sub(HOME, self._folder.sub(lambda found: self._folders[found[0]], text))
        text = _PATH_OR_ADDRESS.sub(lambda found: self._any_name.sub(self._name, found[0]), text)
        return self._rare_name.sub(self._name, text)

    def _name(self, found: re.Match[str]) -> str:
        return self._names[found[0]]


def _any_of(words: Iterable[str], before: str, after: str) -> re.Pattern[str]:
    longest_first = sorted(words, key=len, reverse=True)
    return re.compile(f"{before}(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'}){after}")
