"""How the nodes of a job find each other. The names are those of torchrun's flags."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass

from leakrepro.errors import UsageError

_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|\[?::1\]?")
_ENDPOINT = re.compile(r"(\[[^\]\s]+\]|[^:\s]+)(?::(\d{1,5}))?")
_HIGHEST_PORT = 65535


@dataclass(frozen=True)
class Nodes:
    nnodes: str = "1"
    node_rank: int | None = None
    rdzv_backend: str | None = None
    rdzv_endpoint: str | None = None
    rdzv_id: str | None = None
    rdzv_conf: str | None = None
    master_addr: str | None = None
    master_port: int | None = None
    local_addr: str | None = None
    max_restarts: int | None = None
    monitor_interval: float | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\d+(:\d+)?", self.nnodes) or not 1 <= self.fewest <= self.most:
            raise UsageError(f"--nnodes is {self.nnodes!r}; give a number, or a range like 2:4")
        if self.node_rank is not None and not 0 <= self.node_rank < self.most:
            raise UsageError(
                f"--node-rank is {self.node_rank}, and --nnodes {self.nnodes}; "
                f"give 0 to {self.most - 1}"
            )
        if self.max_restarts is not None and self.max_restarts < 0:
            raise UsageError(f"--max-restarts is {self.max_restarts}; give 0 or more")
        if self.rdzv_endpoint is not None and not _ENDPOINT.fullmatch(self.rdzv_endpoint):
            raise UsageError(f"--rdzv-endpoint is {self.rdzv_endpoint!r}; give HOST:PORT")
        if not 0 <= (self.port or 0) <= _HIGHEST_PORT:
            raise UsageError(f"{self.port} is not a port; give 1 to {_HIGHEST_PORT}")
        if self.are_several and not self.host:
            raise UsageError(
                f"--nnodes {self.nnodes} needs a place to meet; give every node the same "
                "--rdzv-endpoint HOST:PORT"
            )
        if self.are_several and self.is_static and self.node_rank is None:
            raise UsageError(
                f"--nnodes {self.nnodes} needs each node's --node-rank, or else --rdzv-backend c10d"
            )

    @property
    def fewest(self) -> int:
        return int(self.nnodes.partition(":")[0])

    @property
    def most(self) -> int:
        return int(self.nnodes.rpartition(":")[2])

    @property
    def are_several(self) -> bool:
        return self.most > 1

    @property
    def is_static(self) -> bool:
        return self.rdzv_backend in (None, "static")

    @property
    def host(self) -> str | None:
        endpoint = _ENDPOINT.fullmatch(self.rdzv_endpoint or "")
        return endpoint[1] if endpoint else self.master_addr

    @property
    def port(self) -> int | None:
        endpoint = _ENDPOINT.fullmatch(self.rdzv_endpoint or "")
        return int(endpoint[2]) if endpoint and endpoint[2] else self.master_port

    @property
    def are_on_this_machine(self) -> bool:
        return not self.are_several or bool(_LOOPBACK.fullmatch(self.host or ""))

    @property
    def given(self) -> dict[str, object]:
        defaults = asdict(ONE_NODE)
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}


ONE_NODE = Nodes()
