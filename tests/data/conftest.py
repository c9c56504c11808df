from importlib.util import find_spec

import duckdb
import pytest

from segb_training.ingest.prepare import prepare
from segb_training.ingest.reading.layout import Layout

collect_ignore = [] if find_spec("pyspark") else ["test_spark.py"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def read(out):
    """A table of the dataset in `out`, as one list for each column."""

    def read(table="steps"):
        with duckdb.connect() as connection:
            relation = connection.read_parquet(str(out / f"{table}.parquet"))
            rows = relation.fetchall()
            return {name: [row[i] for row in rows] for i, name in enumerate(relation.columns)}

    return read


@pytest.fixture
def prepare_text(tmp_path, out):
    """Save a log, and prepare it into `out`."""

    def prepare_text(text, name="log.csv", **options):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return prepare([path], out, Layout(**options))

    return prepare_text
