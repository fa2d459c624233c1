"""A limit that the system sets is told in a line, as the user's to mend."""

import resource
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests import tiny
from twinaudit import InputError, audit
from twinaudit.flows.services import Service


@contextmanager
def files_of_at_most(size):
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Python would leave a truncated .pyc of any module that it imported meanwhile.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, earlier[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


def test_a_file_that_is_too_large_stops_the_run_and_leaves_no_half_of_it(tmp_path):
    spec = tiny.write_spec(tmp_path)
    with (
        pytest.raises(InputError, match=r"larger than this system allows.*ulimit -f"),
        files_of_at_most(4096),
    ):
        audit(spec, tmp_path / "runs/a", workers=0)
    assert [*tmp_path.glob("runs/a/*"), *tmp_path.rglob("*.partial")] == []


def test_a_server_that_cannot_write_its_database_names_the_limit(tmp_path):
    (tmp_path / "log").write_text("disk I/O error")
    with subprocess.Popen(["true"], stdout=subprocess.PIPE) as ended:
        with pytest.raises(InputError, match="limits a file to 100,000 bytes"), files_of_at_most(100_000):
            Service(ended, tmp_path).healthy_address()
        with pytest.raises(RuntimeError, match="disk I/O error"):
            Service(ended, tmp_path).healthy_address()
