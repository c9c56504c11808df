"""Impressions to the landscapes table: what each multiplier on a grid would have won."""

import duckdb

POINTS_PER_DOUBLING = 8
LOWEST_POINT = -8 * POINTS_PER_DOUBLING  # target / 256
HIGHEST_POINT = 5 * POINTS_PER_DOUBLING  # target x 32


def add_landscapes(connection: duckdb.DuckDBPyConnection) -> None:
    """Bucket each opportunity at the lowest grid point that wins it, then sum the buckets upward."""
    connection.execute(f"""
        INSERT INTO landscapes BY NAME
        WITH targets AS (
            SELECT campaign_id, period_id, arg_min(target_cpa, step) AS target
            FROM steps GROUP BY campaign_id, period_id
        ), placed AS (
            -- The logarithm finds the nearest point. The auction's own rule then decides, so ties win.
            SELECT *, CASE WHEN price = 0 THEN {LOWEST_POINT} ELSE
                round({POINTS_PER_DOUBLING} * (log2(price) - log2(pvalue) - log2(target))) END AS nearest
            FROM impressions JOIN targets USING (campaign_id, period_id)
            WHERE pvalue > 0 OR price = 0
        ), buckets AS (
            SELECT campaign_id, period_id, step,
                greatest(nearest + if({_multiplier("nearest")} * pvalue >= price, 0, 1), {LOWEST_POINT})
                    ::BIGINT AS point,
                count(*) AS won, fsum(price) AS paid, fsum(pvalue) AS expected
            FROM placed GROUP BY ALL
        )
        SELECT campaign_id, period_id, step, {_multiplier("point")} AS multiplier,
            sum(coalesce(won, 0)) OVER upward AS wins,
            sum(coalesce(paid, 0)) OVER upward AS cost,
            sum(coalesce(expected, 0)) OVER upward AS expected_conversions
        FROM steps JOIN targets USING (campaign_id, period_id)
            CROSS JOIN generate_series({LOWEST_POINT}, {HIGHEST_POINT}) AS grid(point)
            LEFT JOIN buckets USING (campaign_id, period_id, step, point)
        WINDOW upward AS (PARTITION BY campaign_id, period_id, step ORDER BY point ROWS UNBOUNDED PRECEDING)
    """)


def _multiplier(point: str) -> str:
    return f"(target * pow(2, {point} / {POINTS_PER_DOUBLING}))"
