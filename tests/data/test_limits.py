"""Input past a limit gets a quick, small refusal."""

import io
import tracemalloc

import duckdb
import numpy as np
import pytest
from xopen import xopen

from segb.errors import SegbError
from segb_training.data.tables import write_dataset
from segb_training.ingest.prepare import prepare
from segb_training.ingest.reading.layout import Layout, read_layout

HEADER, ROW = b"campaign_id,period_id,step,budget,target_cpa,pvalue,price\n", b"a,1,0,10,1,0.1,0.05\n"
OBJECT = b'{"campaign_id":"a","period_id":"1","step":0,"budget":10,"target_cpa":1,"pvalue":0.1,"price":0.05}'
MEGABYTE = 2**20


def with_a_long_row(path, beginning, filling=b"a", megabytes=1024):
    """Compressed streams can be joined, so one megabyte is compressed and then repeated."""
    parts = []
    for content in (beginning, filling * (MEGABYTE // len(filling))):
        with xopen(path, "wb", threads=0) as file:
            file.write(content)
        parts.append(path.read_bytes())
    path.write_bytes(parts[0] + parts[1] * megabytes)
    return path


def refused_in_little_memory(message, work, *arguments):
    tracemalloc.start()
    try:
        with pytest.raises(SegbError, match=message):
            work(*arguments)
        assert tracemalloc.get_traced_memory()[1] < 32 * MEGABYTE
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("compression", ["gz", "zst", "bz2", "xz"])
@pytest.mark.parametrize(
    ("name", "beginning"),
    [
        ("first.csv", b"a"),
        ("last.tsv", (HEADER + ROW * 100).replace(b",", b"\t")),
        ("log.jsonl", OBJECT + b'\n{"note":"'),
        ("log.json", b"[" + OBJECT + b',{"note":"'),
    ],
    ids=["first-csv", "last-tsv", "jsonl", "json"],
)
def test_a_line_of_a_gigabyte_is_refused(tmp_path, out, name, beginning, compression):
    log = with_a_long_row(tmp_path / f"{name}.{compression}", beginning)
    refused_in_little_memory(f"{log.name} has a row of over", prepare, [log], out)


@pytest.mark.parametrize(
    ("name", "beginning", "filling"),
    [
        ("log.csv", HEADER + ROW * 100, b"a"),
        ("log.csv.gz", HEADER + ROW * 100, b'"\n",'),
        ("decisions-20270102T084719Z-568fa06f.jsonl", b'{"note":"', b"a"),
    ],
    ids=["plain", "over many lines", "a decision record"],
)
def test_other_long_rows_are_refused(tmp_path, out, name, beginning, filling):
    log = with_a_long_row(tmp_path / name, beginning, filling, megabytes=40)
    refused_in_little_memory("has a row of over", prepare, [log], out)


def test_the_campaigns_table_and_the_config_file_have_limits(tmp_path, out):
    (tmp_path / "log.csv").write_bytes(HEADER + ROW)
    layout = Layout(campaigns=with_a_long_row(tmp_path / "campaigns.csv.gz", b"a"))
    refused_in_little_memory("campaigns.csv.gz has a row", prepare, [tmp_path / "log.csv"], out, layout)
    config = with_a_long_row(tmp_path / "layout.toml", b"#", megabytes=40)
    refused_in_little_memory("layout.toml is over 1,000,000 bytes", read_layout, config, {})


def test_a_header_has_a_limit(prepare_text):
    with pytest.raises(SegbError, match="over 10,000 columns"):
        prepare_text(HEADER.strip() + b",x" * 10_000 + b"\n" + ROW)


def test_a_json_array_on_one_long_line_is_read(prepare_text):
    padded = OBJECT[:-1] + b',"note":"' + b"a" * MEGABYTE + b'"}'
    assert prepare_text(b"[" + b",".join([padded] * 20) + b"]", "log.json").rows == 20


@pytest.mark.parametrize("compression", ["gz", "zst", "bz2", "xz"])
def test_a_damaged_compressed_file_is_named(prepare_text, compression):
    packed = io.BytesIO()
    with xopen(packed, "wb", format=compression, threads=0) as file:
        file.write(HEADER + b"".join(b"%d" % number + ROW for number in range(5000)))
    with pytest.raises(SegbError, match=f"Cannot read .*log.csv.{compression}"):
        prepare_text(
            packed.getvalue()[:40] + b"\xff" * 200 + packed.getvalue()[240:], f"log.csv.{compression}"
        )


def test_duckdb_may_neither_fetch_nor_load_an_extension(prepare_text, out, monkeypatch):
    allowed, connect = [], duckdb.connect

    def watched(*arguments, **options):
        connection = connect(*arguments, **options)
        query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
        allowed.extend(connection.execute(query).fetchall())
        return connection

    monkeypatch.setattr(duckdb, "connect", watched)
    prepare_text(HEADER + ROW)
    write_dataset(out, {"step": np.arange(2)}, None)
    assert set(allowed) == {("false",)}
