"""Reads what torch's objects hold in C++: storages, autograd graphs and process groups."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ..heap.payload import Block, Payload, Reader, array_detail, view_traits

# The C++ objects behind a tensor with its storage, and behind a typical autograd node.
TENSOR_BYTES = 380
NODE_BYTES = 700


class _Graph(int):
    """Stands in the heap's tree for all that hangs from one tensor's `grad_fn`."""

    __slots__ = ()


class TorchReaders:
    """The readers of torch's classes.

    They go through the base class's own descriptors, which a subclass cannot override.
    """

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._base = torch.Tensor.__mro__[1]
        self._heads: list[Any] = []
        self._nodes: dict[int, Any] = {}
        self._saved_names: dict[int, list[str]] = {}
        # For the rest of the copy's life: neither a subclass nor a mode is to hear of the walk.
        self._guards = [torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch()]
        self._guards[0].__enter__()

    def __iter__(self) -> Iterator[Reader]:
        native = self._torch._C
        yield Reader(self._base, self._read_tensor, self._tensor_links, self._is_view)
        yield Reader(native.StorageBase, self._read_storage)
        yield Reader(_Graph, self._read_graph, order=self._age, name="autograd graph")
        if self._torch.distributed.is_available():
            group = self._torch.distributed.ProcessGroup
            yield Reader(group, lambda _: Payload(traits=("process-group",), is_always_listed=True))

    def _field(self, tensor: object, name: str) -> Any:
        return vars(self._base)[name].__get__(tensor)

    def _tensor_links(self, tensor: object) -> Iterator[tuple[str, object]]:
        head = self._field(tensor, "grad_fn")
        if head is not None:
            self._heads.append(head)
            yield ".grad_fn", _Graph(len(self._heads) - 1)
        elif (gradient := self._field(tensor, "grad")) is not None:
            yield ".grad", gradient
        for name in ("_backward_hooks", "_post_accumulate_grad_hooks"):
            if name in vars(self._base) and (hooks := self._field(tensor, name)) is not None:
                yield f".{name}", hooks

    def _read_tensor(self, tensor: object) -> Payload:
        described = (str(self._field(tensor, "dtype")), self._field(tensor, "shape"))
        detail = array_detail(*described, str(self._field(tensor, "device")))
        storages = [self._read_storage(storage) for storage in self._storages(tensor)]
        blocks = [block for storage in storages for block in storage.blocks]
        descriptors = [number for storage in storages for number in storage.descriptors]
        traits = [trait for storage in storages for trait in storage.traits]
        if blocks:
            visible = self._base.numel(tensor) * self._base.element_size(tensor)
            traits += view_traits(visible, sum(block.size for block in blocks))
        return Payload(TENSOR_BYTES, blocks, descriptors, detail=detail, traits=traits)

    def _storages(self, tensor: object) -> list[Any]:
        layout = str(self._field(tensor, "layout"))
        parts = {
            "torch.sparse_coo": ("_values", "_indices"),
            "torch.sparse_csr": ("values", "crow_indices", "col_indices"),
        }.get(layout, ())
        # Taking a CUDA tensor apart would call the driver, which a copy of a process must not.
        if parts and self._field(tensor, "is_cuda"):
            return []
        try:
            dense = [getattr(self._base, part)(tensor) for part in parts] or [tensor]
            return [self._base.untyped_storage(one) for one in dense]
        except RuntimeError:  # it has none
            return []

    def _read_storage(self, storage: Any) -> Payload:
        base = self._torch._C.StorageBase
        device = vars(base)["device"].__get__(storage).type
        try:
            address = base.data_ptr(storage) if device in ("cpu", "cuda") else 0
        except RuntimeError:  # a wrapper subclass, whose inner tensors are reached as attributes
            address = 0
        if not address:
            return Payload()
        size = base.nbytes(storage)
        if device == "cuda":
            return Payload(blocks=[Block("gpu", address, size)])
        if not base.is_shared(storage):
            return Payload(blocks=[Block("host", address, size, is_plain_data=True)])
        descriptors = []
        with contextlib.suppress(RuntimeError):  # shared by name, not by descriptor
            descriptors.append(base._get_shared_fd(storage))
        return Payload(0, [Block("shm", address, size)], descriptors, traits=("shared-tensor",))

    def _is_view(self, tensor: object) -> int:
        """1 for a view, so that the tensor which owns a storage is charged for it first."""
        return int(self._field(tensor, "_base") is not None)

    def _age(self, graph: _Graph) -> int:
        """Sorts the oldest graph first, since that is the one carried over from step to step."""
        # Graphs come after all tensors, which keep their own storages.
        number = getattr(self._heads[graph], "_sequence_nr", None)
        return 2 + (int(number()) if number else 0)

    def _read_graph(self, graph: _Graph) -> Payload:
        pending, nodes = [self._heads[graph]], 0
        blocks: list[Block] = []
        while pending:
            node = pending.pop()
            if node is None or id(node) in self._nodes:
                continue
            self._nodes[id(node)] = node  # kept, so that the node keeps this wrapper and its id
            nodes += 1
            pending += [following for following, _ in node.next_functions]
            for saved in self._saved_tensors(node):
                for storage in self._storages(saved):
                    blocks += self._read_storage(storage).blocks
        detail = f"{nodes:,} nodes and {len(blocks):,} saved tensors"
        return Payload(nodes * NODE_BYTES, blocks, detail=detail, traits=("autograd",))

    def _saved_tensors(self, node: Any) -> Iterator[object]:
        # The raw form: unpacking would run the user's hooks, or a checkpointed forward again.
        kind = type(node)
        if id(kind) not in self._saved_names:
            self._saved_names[id(kind)] = [n for n in dir(kind) if n.startswith("_raw_saved_")]
        for name in self._saved_names[id(kind)]:
            try:
                raw = getattr(node, name)
            except RuntimeError:  # freed by backward
                continue
            for one in raw if type(raw) is tuple else [raw]:
                data = getattr(one, "data", None)
                if issubclass(type(data), self._base):
                    yield data
