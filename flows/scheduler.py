"""A Dask scheduler as users name it: by its address, or by a client or cluster object of their own."""

from dataclasses import dataclass
from typing import Any

from twinaudit.errors import InputError


@dataclass(frozen=True)
class Scheduler:
    """What is needed to connect. A run opens a client of its own, and closes nothing of the user's."""

    address: str
    security: Any = None  # the TLS settings of the user's client or cluster
    cluster: Any = None

    @classmethod
    def of(cls, given: Any) -> "Scheduler | None":
        """Objects are known by their attributes: not every vendor's cluster derives from Dask's class."""
        if given is None or isinstance(given, str):
            return cls(given) if given else None
        if not (hasattr(given, "scheduler_address") or hasattr(given, "scheduler_info")):
            kind = type(given).__name__
            raise InputError(
                f"`scheduler` must be an address, a Dask Client or a cluster, not of type {kind}."
            )
        status = getattr(given, "status", "")
        if getattr(status, "name", status) in ("closing", "closed"):
            raise InputError(f"The Dask {type(given).__name__} given as `scheduler` is closed. Open another.")
        if hasattr(given, "scheduler_address"):
            return cls(given.scheduler_address, getattr(given, "security", None), given)
        return cls(given.scheduler.address, given.security, given.cluster)

    @property
    def expects_workers(self) -> bool:
        """Whether the cluster has asked for workers, which a batch queue may take hours to grant."""
        return bool(getattr(self.cluster, "plan", None))
