"""Automations by which Prefect posts a served audit's breaches and failures to a webhook."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.events.schemas.automations import AutomationCore
from prefect.exceptions import ObjectNotFound

# What each alert waits for, and its subject and body, as Prefect's templates.
_ALERTS = {
    "breach": (["twinaudit.audit.breach"], "{{ event.payload.subject }}", "{{ event.payload.message }}"),
    "failure": (
        ["prefect.flow-run.Failed", "prefect.flow-run.Crashed"],
        "{{ flow_run.name }}: {{ flow_run.state.name | lower }}, with no verdict",
        "{{ flow_run.state.message }}\nRun: {{ flow_run | ui_url }}",
    ),
}
# Chats show `text`; the other two are for programs.
_POSTED = {"text": "{{subject}}\n{{body}}", "subject": "{{subject}}", "body": "{{body}}"}


def set_alerts(name: str, deployment: UUID, url: str | None, ui: str | None) -> None:
    """Replace the deployment's alerts. With no `url`, remove them. `ui` is the address of Prefect's UI."""
    block = f"twinaudit-{deployment}"
    with get_client(sync_client=True) as client:
        for kind in _ALERTS:
            for earlier in client.read_automations_by_name(_title(name, kind)):
                client.delete_automation(earlier.id)
        if url is None:
            with suppress(ObjectNotFound):
                slug = CustomWebhookNotificationBlock.get_block_type_slug()
                client.delete_block_document(client.read_block_document_by_name(block, slug).id)
            return
        # A webhook's address is its password, so it is kept among the block's secrets.
        settings: Any = {"name": name, "url": "{{url}}", "json_data": _POSTED, "secrets": {"url": url}}
        webhook = CustomWebhookNotificationBlock(**settings).save(block, overwrite=True)
        own = {
            "prefect.resource.role": "deployment",
            "prefect.resource.id": f"prefect.deployment.{deployment}",
        }
        for kind, (events, subject, body) in _ALERTS.items():
            if ui:  # a server that was started by hand may not know its own address
                body = body.replace("{{ flow_run | ui_url }}", f"{ui}/runs/flow-run/{{{{ flow_run.id }}}}")
            trigger = {"type": "event", "posture": "Reactive", "expect": events, "match_related": own}
            action = {
                "type": "send-notification",
                "block_document_id": webhook,
                "subject": subject,
                "body": body,
            }
            automation = {"name": _title(name, kind), "trigger": trigger, "actions": [action]}
            client.create_automation(AutomationCore.model_validate(automation))


def _title(name: str, kind: str) -> str:
    return f"twinaudit serve: {kind} of {name}"
