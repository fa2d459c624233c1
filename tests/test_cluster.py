"""A scheduler and workers that were started separately: checks, routing, faults and object storage."""

import os
import re
import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker
from prefect import flow
from prefect.settings import PREFECT_API_URL, temporary_settings

from tests import tiny
from tests.servers import s3_environment, seaweed
from twinaudit import InputError, audit, storage
from twinaudit.flows import cluster
from twinaudit.flows.launch import run_requests
from twinaudit.flows.request import Request
from twinaudit.flows.stages import Stages, shared
from twinaudit.runs import run_folder
from twinaudit.scorers.serialised import SerialisedScorer
from twinaudit.tasks.step import step

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}


def in_a_flow(scheduler, folder, submit):
    @flow
    def probe():
        with cluster.task_runner(None, scheduler) as runner:
            stages = Stages(runner, SimpleNamespace(folder=str(folder)), lambda *_: None)
            submit(stages, runner)
            stages.finish()

    probe()


@pytest.fixture
def client(prefect, scheduler):
    with Client(scheduler, set_as_default=False) as client:
        yield client


@pytest.fixture
def deaf_port():
    """Ours, so that nothing else can answer there."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_worker_that_cannot_see_the_folder_is_named(client, tmp_path):
    # A relative path exists only in one worker's view, once that worker has moved.
    (tmp_path / "marker").touch()
    (card,) = [address for address, worker in cluster.workers_of(client).items() if worker["name"] == "card"]
    client.run(os.chdir, str(tmp_path), workers=[card])
    try:
        with pytest.raises(
            InputError, match=r"ready: worker plain \(tcp://[\d.:]+\) cannot see the folder\.$"
        ):
            cluster.check_workers(client, {"the folder": "marker"}, "auto")
    finally:
        client.run(os.chdir, str(tmp_path.parent), workers=[card])


def test_workers_that_cannot_reach_prefect_are_named(client, deaf_port):
    api = f"http://127.0.0.1:{deaf_port}/api"
    named = rf"worker card \S+ cannot reach Prefect's API at {api}"
    with temporary_settings({PREFECT_API_URL: api}), pytest.raises(InputError, match=named):
        cluster.check_workers(client, {}, "auto")


@pytest.mark.parametrize("package", ["twinaudit", "source", "numpy"])
def test_workers_with_another_version_are_named_before_any_task(
    prefect, scheduler, tmp_path, monkeypatch, package
):
    ours = cluster.versions() | {package: "0.0"}
    monkeypatch.setattr(cluster, "versions", lambda: ours)
    with pytest.raises(
        InputError, match=rf"worker plain \S+ runs another version \({package} \S+, not 0.0\)"
    ):
        audit(tiny.write_spec(tmp_path), tmp_path / "run", scheduler=scheduler)
    assert not (tmp_path / ".twinaudit-cache/table").exists()


def test_another_build_of_the_same_torch_is_accepted(client, monkeypatch):
    ours = cluster.versions() | {"torch": cluster.versions()["torch"].partition("+")[0] + "+other"}
    monkeypatch.setattr(cluster, "versions", lambda: ours)
    assert cluster.check_workers(client, {}, "cpu") == "cpu"


def test_a_scheduler_that_is_absent_or_has_no_workers_is_an_error(monkeypatch, deaf_port):
    monkeypatch.setattr(cluster, "SCHEDULER_PATIENCE", 0.5)
    monkeypatch.setattr(cluster, "WORKER_PATIENCE", 0.2)
    absent = cluster.task_runner(None, f"tcp://127.0.0.1:{deaf_port}")
    with pytest.raises(InputError, match="No Dask scheduler answers"), absent:
        pass
    monkeypatch.setattr(cluster, "SCHEDULER_PATIENCE", 15)
    with (
        LocalCluster(n_workers=0, **LOOPBACK) as empty,
        pytest.raises(InputError, match="has no workers"),
        cluster.task_runner(None, empty.scheduler_address),
    ):
        pass


def test_the_address_given_wins_over_a_client_that_is_open(scheduler):
    with (
        LocalCluster(n_workers=0, **LOOPBACK) as other,
        Client(other),
        cluster.task_runner(None, scheduler) as runner,
    ):
        assert runner.client.scheduler.address == scheduler


def test_gpu_tasks_go_to_the_worker_that_declares_one_and_large_scorers_arrive(prefect, scheduler, tmp_path):
    @step("where")
    def where(job, target, serialised):
        return storage.write_json(target, [get_worker().name, len(serialised["big"].content)])

    def submit(stages, runner):
        serialised = shared(runner, {"big": SerialisedScorer("onnx", bytes(2**21), "")})
        for number in range(5):
            stages.submit(where, f"{tmp_path}/{number}", gpu=True, serialised=serialised)

    in_a_flow(scheduler, tmp_path, submit)
    assert [storage.read_json(f"{tmp_path}/{number}") for number in range(5)] == [["card", 2**21]] * 5


def test_a_run_does_not_wait_for_ever_for_a_gpu_worker_that_left(prefect, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_PATIENCE", 0.5)
    options = {"processes": False, "protocol": "tcp", "worker_dashboard_address": "127.0.0.1:0", **LOOPBACK}
    with LocalCluster(n_workers=1, resources={"GPU": 1}, **options) as own:

        def submit(stages, runner):
            runner.client.retire_workers(list(cluster.workers_of(runner.client)))
            stages.submit(step("idle")(lambda job, target: target), f"{tmp_path}/never", gpu=True)

        with pytest.raises(ConnectionError, match="lost the workers"):
            in_a_flow(own.scheduler_address, tmp_path, submit)


@pytest.mark.parametrize(
    ("error", "attempts"),
    [(ConnectionResetError(), 2), (InputError("bad"), 1), (OSError(28, "No space left on device"), 1)],
    ids=["storage", "input", "full disk"],
)
def test_only_a_storage_error_is_retried(prefect, scheduler, tmp_path, error, attempts):
    @step("flaky")
    def flaky(job, target):
        with open(f"{job.folder}/attempts", "a") as log:
            log.write(".")
        if Path(job.folder, "attempts").read_text() == ".":
            raise error
        return storage.write_bytes(target, b"")

    def run():
        in_a_flow(scheduler, tmp_path, lambda stages, _: stages.submit(flaky, f"{tmp_path}/done"))

    if attempts == 1:
        with pytest.raises(InputError):
            run()
    else:
        run()
    assert (tmp_path / "attempts").read_text() == "." * attempts


def test_a_worker_killed_in_mid_task_changes_no_number(prefect, scheduler, client, first_run, runs, tmp_path):
    spec, before = tiny.write_spec(tmp_path, "fatal"), set(cluster.workers_of(client))
    (tmp_path / "kill").touch()
    audit(spec, runs / "a", scheduler=scheduler)
    tiny.assert_same_measures(tiny.report_in(runs / "a"), first_run.report)
    client.wait_for_workers(2, timeout=120)
    assert len(before - set(cluster.workers_of(client))) == 1


@pytest.fixture(scope="module")
def bucket(s3_port, tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH")
    with pytest.MonkeyPatch.context() as patch, seaweed(tmp_path_factory.mktemp("s3"), s3_port):
        for name, value in s3_environment(s3_port).items():
            patch.setenv(name, value)
        storage.locate("s3://audits")[0].mkdir("audits")
        yield "s3://audits"


def test_a_cluster_with_no_shared_disk_audits_from_and_to_s3(prefect, scheduler, bucket, first_run, tmp_path):
    s3, home = fsspec.filesystem("s3", use_listings_cache=False), tmp_path / "home"
    spec = tiny.write_spec(home, version=None)
    s3.put_file(home / "table.csv", f"{bucket}/in/table.csv")
    for stage in ("fit", "refits", "net"):  # the slow ones; every other stage runs
        s3.put(str(first_run.cache / stage), f"{bucket}/runs/.twinaudit-cache/{stage}", recursive=True)
    request = Request.of(spec, data=f"{bucket}/in/table.csv", out=f"{bucket}/runs/a", scheduler=scheduler)
    shutil.rmtree(home)  # so the scorer can reach the workers only through Dask

    (report,) = run_requests([request], None, scheduler, lambda *_: None)
    assert not isinstance(report, Exception), report
    tiny.assert_same_measures(run_folder.read_report(report.folder), first_run.report)
    assert storage.names_in(report.folder) == sorted(path.name for path in first_run.folder.iterdir())
    twins = storage.read_frame(f"{report.folder}/twins/part-00000.parquet")
    pd.testing.assert_frame_equal(twins, pd.read_parquet(first_run.folder / "twins"))
    assert not storage.exists(request.job.marker)
    assert not storage.exists(request.job.findings)


def test_only_one_run_can_claim_a_folder_on_s3(bucket):
    folder = f"{bucket}/claims/a"
    with (
        run_folder.claimed(folder, "first"),
        pytest.raises(InputError, match="Another run is writing"),
        run_folder.claimed(folder, "second"),
    ):
        pass
    assert storage.names_in(folder) == []


def test_a_bucket_is_not_a_run_folder(bucket, tmp_path):
    with pytest.raises(InputError, match=re.escape(f"{bucket} leaves no room for the cache")):
        audit(tiny.write_spec(tmp_path), bucket)
