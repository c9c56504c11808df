"""The landscapes table: what each multiplier on a grid would have won."""

from segb_training.data.database import Connection

POINTS_PER_DOUBLING = 8
LOWEST_POINT = -8 * POINTS_PER_DOUBLING  # target / 256
HIGHEST_POINT = 5 * POINTS_PER_DOUBLING  # target x 32

_NEAREST = f"round({POINTS_PER_DOUBLING} * log2(least(greatest(price / (pvalue * {{target}}), 1e-9), 1e9)))"
# The logarithm finds the nearest point. The auction's own rule then decides, so ties win.
LOWEST_WINNING_POINT = f"""(CASE WHEN price = 0 THEN {LOWEST_POINT} WHEN price > 0 THEN least(greatest(
    {_NEAREST} + ({{target}} * pow(2, {_NEAREST} / {POINTS_PER_DOUBLING}) * pvalue < price)::INT,
    {LOWEST_POINT}), {HIGHEST_POINT + 1}) END)::INT"""


def add_landscapes(connection: Connection) -> None:
    """Sum each step's buckets upward."""
    connection.execute(f"""
        INSERT INTO landscapes BY NAME
        WITH sums AS (
            SELECT campaign_id, period_id, step, point,
                sum(row_count) AS won, fsum(prices) AS paid, fsum(pvalues) AS expected
            FROM buckets GROUP BY ALL
        )
        SELECT campaign_id, period_id, step,
            grid_target * pow(2, point / {POINTS_PER_DOUBLING}) AS multiplier,
            sum(coalesce(won, 0)) OVER upward AS wins,
            sum(coalesce(paid, 0)) OVER upward AS cost,
            sum(coalesce(expected, 0)) OVER upward AS expected_conversions
        FROM steps JOIN grids USING (campaign_id, period_id)
            CROSS JOIN generate_series({LOWEST_POINT}, {HIGHEST_POINT}) AS grid(point)
            LEFT JOIN sums USING (campaign_id, period_id, step, point)
        WINDOW upward AS (PARTITION BY campaign_id, period_id, step ORDER BY point ROWS UNBOUNDED PRECEDING)
    """)
