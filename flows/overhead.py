"""Work that Prefect would repeat for every task, done once."""

import ssl
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import certifi
from distributed import Client
from prefect.context import SettingsContext, SyncClientContext
from prefect_dask.client import PrefectDaskClient


class DescribedOnce(SettingsContext):
    """Prefect describes its settings anew for every task, which is most of the cost of submitting one."""

    same_machine: bool

    @cached_property
    def _description(self) -> dict[str, Any]:
        # Workers rebuild described settings for every task too, which only other machines have reason to.
        described = super().serialize()
        return {
            "profile": described["profile"],
            "settings": self.settings if self.same_machine else described["settings"],
        }

    def serialize(self, include_secrets: bool = True) -> dict[str, Any]:
        return self._description if include_secrets else super().serialize(include_secrets)


@cache
def _certificates(file: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=file or certifi.where())


def _with_loaded_certificates(run_task: Callable[..., Any], **arguments: Any) -> Any:
    """Prefect would make two clients for the task, and each would read every trusted certificate."""
    with SettingsContext(**arguments["context"]["settings_context"]) as stated:
        api = stated.settings.api
        verify = {} if api.tls_insecure_skip_verify else {"verify": _certificates(api.ssl_cert_file)}
        context = SyncClientContext(verify)
        context._httpx_settings = None  # Prefect reuses a client only if it seems to have the defaults
        with context:
            return run_task(**arguments)


class _Wrapping(Client):
    def submit(self, func: Any, *args: Any, **kwargs: Any) -> Any:
        run = partial(_with_loaded_certificates, func) if "task_run_id" in kwargs else func
        return super().submit(run, *args, **kwargs)


class TaskClient(PrefectDaskClient, _Wrapping):
    """Prefect's client turns a task into a function, and hands that on to the next base class."""
