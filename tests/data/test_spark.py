"""The SQL in docs/spark.md against `segb prepare`. It is collected only where PySpark is installed."""

import re
from pathlib import Path

import duckdb
import numpy as np
from pyspark.sql import SparkSession

from segb_training.data.stored import load_dataset
from segb_training.ingest.prepare import prepare

# Some pvalues and prices are 0, some auctions are ties on the grid, and targets change mid-day.
LOG = """
SELECT *, bid >= price AS won, if(won, price, 0) AS cost,
    (won AND hash(pvalue, price) % 20 = 0)::INT AS conversions
FROM (
    SELECT printf('%03d', n % 5) AS campaign_id, (n % 3)::VARCHAR AS period_id, n % 16 AS step, 16 AS steps,
        500.0::DOUBLE AS budget, (10 + n % 5 + (step > 9)::INT)::DOUBLE AS target_cpa,
        if(n % 101 = 0, 0, if(n % 7 = 0, 0.125, hash(n, 1) % 10007 / 1e5)) AS pvalue,
        if(n % 103 = 0, 0, if(n % 7 = 0, target_cpa / 4, exp(hash(n, 2) % 14009 / 1000 - 9))) AS price,
        12 * pvalue AS bid
    FROM range(200000) AS numbers(n)
)"""


def test_spark_builds_the_tables_that_prepare_does(tmp_path, monkeypatch):
    duckdb.execute(f"COPY ({LOG}) TO '{tmp_path}/log.parquet'")
    prepare([tmp_path / "log.parquet"], tmp_path / "prepared")
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {"spark.ui.enabled": False, "spark.sql.shuffle.partitions": 4}
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
        spark.read.parquet(f"{tmp_path}/log.parquet").createTempView("impressions")
        guide = (Path(__file__).parents[2] / "docs/spark.md").read_text()
        for statement in re.findall(r"```sql\n(.*?)```", guide, re.DOTALL):
            spark.sql(statement)
        for table in ("steps", "landscapes"):
            spark.table(table).write.parquet(f"{tmp_path}/spark/{table}.parquet")
        print(f"Spark {spark.version}")

    (ours,), (theirs,) = (load_dataset(tmp_path / name).groups for name in ("prepared", "spark"))
    assert (ours.campaign_ids.tolist(), ours.table.shape[:2]) == (theirs.campaign_ids.tolist(), (15, 16))
    np.testing.assert_allclose(theirs.table, ours.table, rtol=1e-9)
    np.testing.assert_allclose(theirs.market.log_grid, ours.market.log_grid, atol=1e-12)
    np.testing.assert_allclose(theirs.market.outcomes, ours.market.outcomes, rtol=1e-6)
