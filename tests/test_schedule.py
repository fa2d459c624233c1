"""Scheduled audits, and what Prefect shows and stores of a run."""

import json
import shutil
import signal

import pandas as pd
import pytest
import yaml
from prefect.events.schemas.automations import AutomationCore

from tests import tiny
from tests.servers import ROOT, Api, answers, free_ports, python, until
from twinaudit import InputError, audit
from twinaudit.flows.audit import audit_flow
from twinaudit.flows.serve import serve_audits
from twinaudit.tasks.batch import TaskError

MONTHLY = {"path": "{last_month:%Y-%m}.csv", "id": "id"}


def test_serve_audits_the_month_that_was_due_in_its_time_zone_and_alerts_fire(scheduler, first_run, tmp_path):
    spec = tiny.write_spec(tmp_path, data=MONTHLY)
    (tmp_path / "table.csv").rename(tmp_path / "2025-06.csv")
    shutil.copytree(first_run.cache, tmp_path / "runs/tiny/.twinaudit-cache")
    (port,) = free_ports(1)
    api = Api(f"http://127.0.0.1:{port}/api")
    flags = ["--cron", "0 0 1 * *", "--timezone=Europe/Berlin", f"--port={port}", f"--scheduler={scheduler}"]
    settings = {"PREFECT_HOME": tmp_path / "prefect", "PREFECT_RUNNER_POLL_FREQUENCY": 1}
    settings["PREFECT_SERVER_UI_STATIC_DIRECTORY"] = tmp_path / "ui"
    settings["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = False
    with python(
        "-m", "twinaudit", "serve", spec.name, spec.name, *flags, cwd=tmp_path, **settings
    ) as command:
        command.until(lambda: "Serving" in command.output and len(api.deployments()) == 2)
        assert answers(f"http://127.0.0.1:{port}/")
        assert set(api.deployments()) == {"tiny", "tiny-2"}
        deployment = api.deployments()["tiny"]
        assert [each["schedule"]["cron"] for each in deployment["schedules"]] == ["0 0 1 * *"]
        alerts = yaml.safe_load((ROOT / "docs/alerts.yaml").read_text())["automations"]
        for alert in alerts:
            AutomationCore.model_validate(alert)
            api.post("automations/", **alert | {"actions": [{"type": "do-nothing"}]})

        def alerted():
            events = api.post("events/filter", filter={"event": {"name": ["prefect.automation.triggered"]}})
            return sorted(event["resource"]["prefect.resource.name"] for event in events["events"])

        late = api.trigger(deployment, "2025-06-30T22:00:00Z")  # the first of July in Berlin
        ended = command.until(lambda: api.ended(late))
        assert (ended["name"], ended["state_name"]) == ("audit tiny 2025-07-01", "Breach"), command.output
        assert command.until(alerted) == ["An audit found a breach"]
        no_data = api.trigger(deployment, "2025-07-31T22:00:00Z")
        ended = command.until(lambda: api.ended(no_data))
        assert (ended["state_name"], ended["run_count"]) == ("Failed", 1)
        assert "2025-07.csv" in ended["state"]["message"]
        command.until(lambda: alerted() == ["An audit failed", "An audit found a breach"])
        command.process.send_signal(signal.SIGTERM)
        assert command.wait() == 0
        assert command.survivors == []
        assert command.stayed_on_loopback, command.hosts
    (folder,) = tmp_path.glob("runs/tiny/2*")
    tiny.assert_same_measures(tiny.report_in(folder), first_run.report)


@pytest.mark.parametrize(
    ("cron", "zone", "cause"),
    [("monthly", "UTC", "not a cron"), ("0 6 1 * *", "Europe/Berln", "Europe/Berlin")],
)
def test_serve_refuses_a_bad_schedule(monkeypatch, cron, zone, cause):
    monkeypatch.setattr(
        "twinaudit.flows.services._child_process", lambda *_: pytest.fail("a server was started")
    )
    with pytest.raises(InputError, match=cause):
        serve_audits(["compas"], cron, zone, "runs", 0, None, None, "auto")


def test_the_deployment_file_runs_on_a_process_worker(prefect, first_run, tmp_path):
    spec, home = tiny.write_spec(tmp_path, name="deployed", data=MONTHLY), tmp_path / "home"
    (tmp_path / "table.csv").rename(tmp_path / "2025-02.csv")
    shutil.copytree(first_run.cache, home / "twinaudit/runs/deployed/.twinaudit-cache")
    shutil.copy(ROOT / "deployment.yaml", tmp_path)
    start = ["worker", "start", "--pool=twinaudit", "--type=process", "--install-policy=never"]
    with python("-m", "prefect", *start, cwd=tmp_path, HOME=home, PREFECT_WORKER_QUERY_SECONDS=1) as worker:
        worker.until(lambda: any(pool["name"] == "twinaudit" for pool in prefect.post("work_pools/filter")))
        deploy = ["--no-prompt", "deploy", "--prefect-file=deployment.yaml", "--all"]
        with python("-m", "prefect", *deploy, cwd=tmp_path) as command:
            assert command.wait() == 0, command.output
        deployments = prefect.deployments()
        for name in ("adult", "compas", "german"):
            assert deployments[name]["parameters"]["spec"] == name
            assert [each["active"] for each in deployments[name]["schedules"]] == [True]
        run = prefect.trigger(deployments["german"], "2025-03-01T06:40:00Z", spec=str(spec), workers=1)
        ended = worker.until(lambda: prefect.ended(run))
        assert ended["state_name"] == "Breach", worker.output
    (folder,) = home.glob("twinaudit/runs/deployed/2*")
    assert tiny.report_in(folder)["record"]["date"] == "2025-03-01"


def test_a_breach_is_a_completed_run_with_artifacts_and_an_event(prefect, scheduler, runs, variant):
    shutil.rmtree(runs / ".twinaudit-cache/transport_block")
    audit(variant(name="Shown *run*"), runs / "a", scheduler=scheduler, date="2025-06-30")
    (run,) = prefect.runs("Shown")
    assert run["name"] == "audit Shown *run* 2025-06-30"
    assert (run["state_type"], run["state_name"]) == ("COMPLETED", "Breach")
    done = {("transport block 0", "COMPLETED"), ("write the report", "COMPLETED")}
    until(
        lambda: {(task["name"], task["state_type"]) for task in prefect.of_run("task_runs", run)} == done, 60
    )

    artifacts = {each["type"]: each["data"] for each in prefect.of_run("artifacts", run)}
    assert artifacts["progress"] == 100
    assert artifacts["markdown"].startswith(r"# Shown \*run\*: breach")
    assert str(runs / "a/report.html") in artifacts["markdown"].replace("\\", "")
    assert {row["group"]: row["status"] for row in json.loads(artifacts["table"])}["a"] == "breach"

    wanted = {
        "event": {"name": ["twinaudit.audit.breach"]},
        "resource": {"id": ["twinaudit.audit.shown-run"]},
    }
    (event,) = until(lambda: prefect.post("events/filter", filter=wanted)["events"])
    assert event["payload"] == {"verdict": "breach", "report": str(runs / "a/report.html")}


def test_no_row_reaches_prefect_even_when_an_error_quotes_one(prefect, scheduler, runs, variant, monkeypatch):
    with pytest.raises(InputError, match=f"cannot score {tiny.PERSON}"):
        audit(variant(scorer="indiscreet", name="private"), runs / "a", scheduler=scheduler)

    def crash(*_):  # unforeseen, and with a row in hand
        raise KeyError(f"{tiny.PERSON}7")

    monkeypatch.setattr("twinaudit.pipeline.reporting.render_page", crash)
    with pytest.raises(TaskError, match=f"KeyError: '{tiny.PERSON}7"):
        audit(variant(name="private"), runs / "b")

    def told(run):
        logs = prefect.post("logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
        failed = [task for task in prefect.of_run("task_runs", run) if task["state_type"] == "FAILED"]
        return failed and any(log["task_run_id"] and "The details are in" in log["message"] for log in logs)

    assert [run["state_type"] for run in prefect.runs("private")] == ["FAILED", "FAILED"]
    until(lambda: all(map(told, prefect.runs("private"))), 60)
    stored = b"".join(file.read_bytes() for file in prefect.database.glob("prefect.db*"))
    assert b"raised ValueError" in stored
    assert tiny.PERSON.encode() not in stored


@pytest.mark.parametrize("given_as", ["file", "mapping"])
def test_the_recorded_parameters_repeat_a_run_from_any_folder(prefect, runs, variant, monkeypatch, given_as):
    spec = variant(name=f"again-{given_as}")
    monkeypatch.chdir(spec.parent)
    audit(spec.name if given_as == "file" else yaml.safe_load(spec.read_text()), runs / "{timestamp}")
    (run,) = prefect.runs(f"again-{given_as}")
    monkeypatch.chdir(runs)
    audit_flow(**run["parameters"])
    first, second = (tiny.report_in(folder) for folder in sorted(runs.glob("2*")))
    assert first["record"]["spec_sha256"] == second["record"]["spec_sha256"]
    tiny.assert_same_measures(first, second)


def test_a_table_from_memory_is_neither_recorded_nor_replaced_in_a_repeat(prefect, scheduler, runs, variant):
    table = pd.read_csv(variant().parent / "table.csv")
    audit(variant(name="from-memory"), runs / "{timestamp}", data=table, scheduler=scheduler)
    (run,) = prefect.runs("from-memory")
    assert tiny.PERSON not in json.dumps(run)
    with pytest.raises(InputError, match="passed from Python"):
        audit_flow(**run["parameters"])
