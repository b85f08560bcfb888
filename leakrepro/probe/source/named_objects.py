"""Links an object in a snapshot with the statements in the source that change it."""

from __future__ import annotations

import ast
import linecache
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ..heap.edge_labels import variables_of
from ..heap.introspection import attributes, class_field, scope_name
from ..heap.path_rows import Steps
from ..heap.walk import Heap
from ..hooking.fault_isolation import ignoring
from ..hooking.hidden_warnings import no_warnings
from .live_values import LiveValues
from .uses import Place, Target, Use, unmangled, uses_in

# A syntax tree takes some 10 MiB for 3,000 lines.
_MOST_FILES = 30
_NAMED_STEP = re.compile(r"(\.?)([^\W\d]\w*)$")
_KEY_STEP = re.compile(r"\[(?:\*|'(\w+)')\]$")


class NamedObject(NamedTuple):
    """An object of a walk, as the source refers to it."""

    target: Target
    # The object whose attribute it is. None for a variable.
    holder: object
    # The namespace at which its path begins, and the function if that is a frame's.
    variables: Mapping[Any, object]
    function: str


def named(heap: Heap, index: int, chain: Steps) -> NamedObject | None:
    keys: list[object] = []
    steps = [step for step, _ in chain[1:]]
    while steps and (key := _KEY_STEP.match(steps[-1])):
        keys.insert(0, key[1])
        steps.pop()
    name = _NAMED_STEP.search(steps[-1]) if steps else None
    if name is None:
        return None
    owners = []
    while (index := heap.parents[index]) >= 0:
        owners.append(heap.objects[index])
    instances = (one for one in owners[len(keys) :] if type(one) is not dict)
    root: Any = owners[-1]
    function = chain[0][0].partition("(")[0] if "(" in chain[0][0] else ""
    holder = next(instances, None) if name[1] else None
    variables = root if type(root) is dict else {}
    # A closure's, a generator's or a kept frame's.
    if not name[1] and (scope := next(filter(scope_name, owners), None)) is not None:
        variables, function = variables_of(scope), scope_name(scope) or ""
    return NamedObject(Target(name[2], tuple(keys)), holder, variables, function)


class Source:
    """The user's files, and those of a holder's class. Each is parsed only if it has the name."""

    def __init__(self, heap: Heap) -> None:
        self._check = heap.check
        self.user_modules = heap.user_modules
        self._globals = dict(heap.user_modules)
        self._parsed: dict[str, list[Use]] = {}

    def uses_of(self, one: NamedObject) -> list[Use]:
        """The statements that change it, but for those that the job's settings rule out."""
        classes = class_field(type(one.holder), "__mro__")[:-1] if one.holder is not None else ()
        modules = (attributes(sys.modules.get(class_field(kind, "__module__"))) for kind in classes)
        files = {str(names.get("__file__")): names for names in modules}
        self._globals.update(files)
        class_names = {class_field(kind, "__name__") for kind in classes}
        return [
            use
            for use in self.uses_in([*files, *self.user_modules], unmangled(one.target.name))
            if one.target.is_written_as(use.target)
            and self._means(use, one, class_names)
            and self.values(use.place, one).can_hold(use.place.conditions)
        ]

    def uses_in(self, files: Iterable[str], word: str) -> Iterator[Use]:
        """All the statements of those files that have the word."""
        pattern = re.compile(rf"{re.escape(word)}\b")
        for filename in dict.fromkeys(name for name in files if name.endswith(".py")):
            self._check()
            if filename not in self._parsed and len(self._parsed) < _MOST_FILES:
                text = "".join(linecache.getlines(filename))
                if pattern.search(text):
                    self._parsed[filename] = []
                    with ignoring(SyntaxError, ValueError, RecursionError), no_warnings():
                        self._parsed[filename] = uses_in(ast.parse(text), filename)
            yield from self._parsed.get(filename, ())

    def values(self, place: Place, one: NamedObject) -> LiveValues:
        namespaces = [self._globals.get(place.filename, {})]
        # Another function that changes a local variable is nested, and sees its neighbours too.
        if one.function and (place.function == one.function or one.holder is None):
            namespaces.insert(0, one.variables)
        if place.class_name and one.holder is not None:
            namespaces.insert(0, {"self": one.holder})
        return LiveValues(place, namespaces)

    def _means(self, use: Use, one: NamedObject, class_names: set[str]) -> bool:
        """Whether a statement is about this object, and not another of the same name."""
        receiver = use.target.receiver
        is_users = use.place.filename in self.user_modules
        if one.holder is None:
            # A global or a class's attribute may be written with its module or class.
            return receiver is None or not one.function
        if getattr(receiver, "id", "") == "self":
            return use.place.class_name in class_names
        return receiver is not None and is_users
