"""Wraps a framework's functions so that they call the probe. The adapters share this."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

from ..process_probe import ProcessProbe


def call_before(owner: object, name: str, callback: Callable[[], None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        callback()
        return original(*args, **kwargs)

    setattr(owner, name, call)


def call_after(owner: object, name: str, callback: Callable[[], None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        callback()
        return result

    setattr(owner, name, call)


def watch_model_and_loader(probe: ProcessProbe, framework: Any, opaque: list[str]) -> None:
    """Reports model calls and loader batches to the probe. OneFlow's layout follows torch's.

    `opaque` lists the framework's files and folders below which no main loop is looked for.
    """
    probe.note("framework", name=framework.__name__, version=str(framework.__version__))
    home = os.path.dirname(framework.__file__)
    model_call = framework.nn.Module.__call__.__code__
    paths = (model_call.co_filename, *(os.path.join(home, path) for path in opaque))
    probe.watch_model(model_call, paths)
    data = framework.utils.data
    call_after(data.dataloader._BaseDataLoaderIter, "__next__", probe.batch_loaded)
    call_before(data._utils.fetch._MapDatasetFetcher, "fetch", probe.fetch_began)
    call_before(data._utils.fetch._IterableDatasetFetcher, "fetch", probe.fetch_began)
