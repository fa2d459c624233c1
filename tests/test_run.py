"""`twinaudit run` and `audit`, with their real servers."""

import shutil
import signal
import sys

import pandas as pd
import pytest
from scipy.special import expit

from tests import tiny
from tests.servers import ROOT, python, until
from twinaudit import InputError, audit, cli
from twinaudit.cli.output import BAD_INPUT, BREACH, CRASHED
from twinaudit.flows import launch


def exit_code(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["twinaudit", *map(str, arguments)])
    with pytest.raises(SystemExit) as leaving:
        cli.main()
    return leaving.value.code


def test_a_first_run_finds_the_true_effect(first_run):
    table = tiny.table()
    own = table.x1[table.s == "a"]
    wanted = ({"s": "a"}, "cdp")
    (cdp,) = [m for m in first_run.report["measures"] if (m["group"], m["measure"]) == wanted]
    assert cdp["low"] < (expit(own + 1) - expit(own)).mean() < cdp["high"] < cdp["low"] + 0.15
    twins = pd.read_parquet(first_run.folder / "twins")
    assert (twins.id.tolist(), set(twins.s)) == (table.id.tolist(), {"b"})
    assert first_run.code == BREACH


def test_a_first_run_is_quiet_and_says_where_the_report_is(first_run):
    assert str(first_run.folder / "report.html") in first_run.output
    assert not any(noise in first_run.output for noise in ("INFO", "WARNING", "Warning", "Traceback"))


def test_a_first_run_stays_on_loopback_and_leaves_nothing_behind(first_run):
    assert len(first_run.command.family) >= 5  # the command, the server, the scheduler and two workers
    assert first_run.command.stayed_on_loopback, first_run.command.hosts
    assert first_run.survivors == []
    assert list((first_run.cache / "scratch").iterdir()) == []


def test_telemetry_is_off_before_prefect_is_imported():
    script = (
        "import twinaudit.flows.session, os;"
        "from prefect.settings import get_current_settings as now;"
        "print(os.environ['DO_NOT_TRACK'], now().server.analytics_enabled)"
    )
    with python("-c", script, cwd=ROOT, DO_NOT_TRACK="", CI="true") as command:
        assert (command.wait(), command.output.split()) == (0, ["1", "False"])


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)], ids=["int", "term"])
def test_a_signal_ends_every_process_and_is_recorded(prefect, runs, tmp_path, stop, code):
    spec = tiny.write_spec(tmp_path, "held", name=f"stopped-{code}")
    (tmp_path / "hold").touch()
    with python("-m", "twinaudit", "run", spec, "--out", runs / "a", "--workers=1", cwd=tmp_path) as command:
        command.until((tmp_path / "holding").exists)
        command.process.send_signal(stop)
        assert command.wait() == code, command.output
        assert command.survivors == []
        assert "Traceback" not in command.output
    assert not (runs / "a/report.json").exists()
    assert list((runs / ".twinaudit-cache/scratch").iterdir()) == []
    assert prefect.runs(f"stopped-{code}")[0]["state_type"] == "CRASHED"


def test_a_killed_run_leaves_no_process_and_resumes(prefect, scheduler, first_run, runs, tmp_path):
    spec = tiny.write_spec(tmp_path, "held", name="killed")
    (tmp_path / "hold").touch()
    with python("-m", "twinaudit", "run", spec, "--out", runs / "a", "--workers=1", cwd=tmp_path) as command:
        command.until((tmp_path / "holding").exists)
        command.process.kill()
        until(lambda: not command.survivors, 30)
    assert not (runs / "a/report.json").exists()
    (tmp_path / "hold").unlink()
    audit(spec, runs / "a", scheduler=scheduler)
    tiny.assert_same_measures(tiny.report_in(runs / "a"), first_run.report)
    again = prefect.runs("killed")[0]

    def names():
        return {task["name"] for task in prefect.of_run("task_runs", again)}

    until(lambda: {"score block 0", "write the report"} <= names())
    assert "check the model score" not in names()  # the killed run had got that far


SCRIPT = """
import asyncio
from twinaudit import audit

async def cell():
    return audit("audit.yaml", "runs/b", scheduler={scheduler!r})

print("top level")
print(audit("audit.yaml", "runs/a", workers=1).verdict, asyncio.run(cell()).verdict)
"""


def test_a_script_needs_no_main_guard_and_may_audit_again_under_an_event_loop(
    prefect, scheduler, first_run, runs, tmp_path
):
    shutil.copy(first_run.folder / "spec.yaml", tmp_path / "audit.yaml")
    shutil.rmtree(runs / ".twinaudit-cache/measure")  # or no workers would be started
    (tmp_path / "script.py").write_text(SCRIPT.format(scheduler=scheduler))
    with python("script.py", cwd=tmp_path) as command:
        assert (command.wait(), command.output) == (0, "top level\nbreach breach\n")
        assert command.survivors == []


def test_specs_run_side_by_side_and_a_failure_stops_no_other(
    prefect, scheduler, runs, variant, monkeypatch, capsys
):
    specs = [
        variant(scorer="indiscreet", name="fails"),
        variant(graph=["s -> x11"]),
        variant(),
        variant(limits={"cdp": 0.9}),
    ]
    assert exit_code(monkeypatch, "run", *specs, "--out", runs, "--scheduler", scheduler) == BAD_INPUT
    assert [tiny.report_in(runs / name)["verdict"] for name in ("tiny", "tiny-2")] == ["breach", "pass"]
    assert not (runs / "fails/report.json").exists()
    told = capsys.readouterr().err
    assert "raised ValueError" in told
    assert '"x11" is not a column' in told


@pytest.mark.parametrize(
    ("verdict", "gate", "code"), [("breach", False, 0), ("pass", True, 0), ("inconclusive", True, 4)]
)
def test_only_a_gate_turns_a_verdict_into_an_exit_code(
    prefect, first_run, runs, variant, monkeypatch, verdict, gate, code
):
    monkeypatch.setattr(
        "twinaudit.flows.services._child_process", lambda *_: pytest.fail("a rerun needs no cluster")
    )
    (cdp,) = [m for m in first_run.report["measures"] if (m["group"], m["measure"]) == ({"s": "a"}, "cdp")]
    limit = {"breach": 0.05, "pass": 0.9, "inconclusive": cdp["value"]}[verdict]
    spec = variant(limits={"cdp": limit})
    flags = ["--out", runs / "a", *["--gate"] * gate]
    assert exit_code(monkeypatch, "run", spec, *flags) == code
    assert tiny.report_in(runs / "a")["verdict"] == verdict


def test_a_crash_exits_with_1(runs, variant, monkeypatch, capsys):
    monkeypatch.setattr("twinaudit.pipeline.reporting.render_page", lambda *_: 1 / 0)
    assert exit_code(monkeypatch, "run", variant(), "--out", runs / "a", "--workers=0") == CRASHED
    assert "ZeroDivisionError" in capsys.readouterr().err
    assert not (runs / "a/report.json").exists()


@pytest.mark.parametrize(
    ("changes", "flags", "cause"),
    [
        ({"limit": {}}, [], '"limit" is not a key'),
        ({"graph": ["s -> x11"]}, [], '"x11" is not a column'),
        ({"graph": ["s -> x1", "x1 -> x2", "x2 -> x1"]}, [], "is a cycle"),
        ({"sensitive": {"s": "c"}}, [], '"c"'),
        ({}, ["--data", "empty.csv"], "no rows"),
        ({"limits": {}}, ["--gate"], "A gate needs limits"),
        ({}, ["--date", "June"], "not a date"),
        ({}, ["--out", "table.csv/run"], "Cannot use"),
        ({}, ["--out", "nowhere://bucket/run"], "cannot be opened"),
        ({}, ["--workers=-1"], "at least 1"),
        ({}, ["--workers", "1", "--scheduler", "tcp://127.0.0.1:1"], "not both"),
    ],
)
def test_bad_input_exits_with_2_before_anything_starts(tmp_path, monkeypatch, capsys, changes, flags, cause):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "twinaudit.flows.services._child_process", lambda *_: pytest.fail("a server was started")
    )
    (tmp_path / "empty.csv").write_text("s,x1,id\n")
    assert exit_code(monkeypatch, "run", tiny.write_spec(tmp_path, **changes), *flags) == BAD_INPUT
    (line,) = capsys.readouterr().err.strip().splitlines()
    assert cause in line


def test_a_finished_run_is_never_overwritten(first_run, monkeypatch):
    monkeypatch.setattr(launch, "session", lambda *_: pytest.fail("a server was started"))
    with pytest.raises(InputError, match="never overwritten"):
        audit(first_run.spec, first_run.folder, workers=1)
