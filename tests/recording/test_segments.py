"""The record's files: compression, reading them while they change, and a folder that fails."""

import gzip
import os
import shutil
import time
import uuid
from contextlib import contextmanager

import pytest

from loadtest.market import REQUESTS_A_DAY, CampaignDay
from segb.errors import SegbError
from segb.settings import Settings
from segb.storage.record_files import ABANDONED_SECONDS, IDLE_SECONDS, Segments, compress, compressed
from segb_training.ingest import prepare as preparing
from segb_training.ingest.reading import logs
from tests.api.service import Campaign, metric, service
from tests.servers import wait_until

CAMPAIGNS = 20


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """A day's record, in segments of about 80 KB."""
    state = tmp_path_factory.mktemp("state")
    days = [CampaignDay(str(uuid.uuid4()), "2027-01-01", seed) for seed in range(CAMPAIGNS)]
    with service(state, record_megabytes=5) as client:
        for step in range(REQUESTS_A_DAY):
            answers = client.post("/bid/batch", json={"requests": [day.request() for day in days]})
            for day, answer in zip(days, answers.json()["responses"], strict=True):
                day.play(answer["multiplier"], answer["spend_cap"])
            if step % 10 == 9:
                lines = CAMPAIGNS * (step + 1)
                wait_until(lambda n=lines: metric(client, "segb_decision_records_total") == n)
    return state / "decisions"


def segment(folder, name, content, age=0):
    path = folder / f"decisions-20270101T000000Z-{name}.jsonl"
    path.write_bytes(content)
    os.utime(path, (time.time() - age,) * 2)
    return path


@contextmanager
def files_of_at_most(size):
    """As on a full disk, a write takes what fits and then fails."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_the_default_limit_holds_four_days_of_the_documented_scale(record, tmp_path):
    finished = [path.read_bytes() for path in record.glob("*.gz")]
    lines = sum(gzip.decompress(content).count(b"\n") for content in finished)
    assert lines >= 0.8 * CAMPAIGNS * REQUESTS_A_DAY
    a_day = sum(map(len, finished)) / lines * 100_000 * REQUESTS_A_DAY
    assert 4 * a_day < Settings().record_megabytes * 10**6
    assert preparing.prepare([record], tmp_path / "dataset").step_rows == CAMPAIGNS * 48


def test_the_record_is_read_while_its_files_are_compressed_and_removed(record, tmp_path, monkeypatch):
    folder = tmp_path / "decisions"
    folder.mkdir()
    contents = [
        gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for path in record.iterdir()
    ]
    plain = [segment(folder, number, content) for number, content in enumerate(contents)]
    compressed(plain[0]).write_bytes(gzip.compress(contents[0]))  # the plain one is about to go
    oldest = segment(folder, "oldest", contents[0])
    open_all = logs.open_all

    def open_amid_changes(*arguments):
        oldest.unlink()
        for path in plain[:3]:
            compress(path)
        for source in open_all(*arguments):
            shutil.rmtree(folder, ignore_errors=True)
            yield source

    monkeypatch.setattr(logs, "open_all", open_amid_changes)
    summary = preparing.prepare([folder], tmp_path / "dataset")
    assert summary.step_rows == CAMPAIGNS * 48
    assert "without a recorded request" not in str(summary)


def test_a_damaged_segment_is_named(record, tmp_path):
    whole = next(record.glob("*.gz"))
    (damaged := tmp_path / whole.name).write_bytes(whole.read_bytes()[:-100])
    with pytest.raises(SegbError) as refusal:
        preparing.prepare([damaged], tmp_path / "dataset")
    assert str(damaged) in str(refusal.value)


def test_what_a_dead_worker_left_is_compressed_or_cleared(tmp_path):
    (folder := tmp_path / "decisions").mkdir()
    age = ABANDONED_SECONDS + 60
    torn, live = segment(folder, "torn", b"{}\n{", age), segment(folder, "live", b"{}\n", IDLE_SECONDS)
    yesterdays = segment(folder, "yesterdays", b"{}\n" * 1000, 25 * 3600)
    segment(folder, "empty", b"", age)
    segment(folder, "half", b"x", age).rename(folder / f".{torn.name}.1234.partial")
    with service(tmp_path) as client:
        wait_until(lambda: set(folder.iterdir()) == {compressed(torn), compressed(yesterdays), live})
        assert 0 < metric(client, "segb_record_day_bytes") < 100
        assert metric(client, "segb_record_free_bytes") > 0
        assert metric(client, "segb_record_limit_bytes") == Settings().record_megabytes * 10**6
    assert gzip.decompress(compressed(torn).read_bytes()) == b"{}\n"
    assert time.time() - compressed(torn).stat().st_mtime >= age


def test_a_worker_never_returns_to_a_segment_that_may_count_as_abandoned(tmp_path, monkeypatch):
    segments, later = Segments(tmp_path, 10**6), time.time() + IDLE_SECONDS + 60
    segments.append(b"{}\n")
    monkeypatch.setattr(time, "time", lambda: later)
    segments.append(b"{}\n")
    assert len(list(tmp_path.iterdir())) == 2


def test_a_full_disk_leaves_no_litter_and_loses_no_earlier_line(tmp_path):
    segments = Segments(tmp_path, 10**6)
    for attempt in (segments.probe, *[lambda: segments.append(b"{}\n")] * 3):
        with pytest.raises(OSError), files_of_at_most(0):
            attempt()
    assert not list(tmp_path.iterdir())
    segments.append(b"{}\n")
    (path,) = tmp_path.iterdir()
    for attempt in (lambda: segments.append(b'{"a": 1}\n'), lambda: compress(path)):
        with pytest.raises(OSError), files_of_at_most(5):
            attempt()
    segments.append(b"{}\n")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"{}\n{}\n"]


def test_a_folder_that_cannot_be_written_is_reported_before_any_bid(tmp_path, caplog):
    (folder := tmp_path / "decisions").write_text("in the way")
    with service(tmp_path) as client:
        assert f"Cannot write the decision record in {folder}" in caplog.text
        assert metric(client, "segb_record_failing") == 1
        folder.unlink()
        Campaign(client).bid(0)
        wait_until(lambda: metric(client, "segb_record_failing") == 0)
