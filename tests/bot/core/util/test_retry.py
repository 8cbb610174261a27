import math

import pytest

from bot.core.util.retry import compute_retry_delay


@pytest.mark.parametrize(
    ("options", "expected_delays"),
    [
        ({}, [0.5, 1, 2, 4]),
        ({"multiplier": 4}, [0.5, 2, 8, 32]),
        ({"max_delay": 1.5}, [0.5, 1, 1.5, 1.5]),
        ({"retry_after": 1.5}, [1.5, 1.5, 2, 4]),
        ({"retry_after": 60, "max_delay": 1}, [60, 60, 60, 60]),
    ],
)
def test_delay_grows_exponentially_within_limits(options, expected_delays):
    assert [compute_retry_delay(retry_count, 0.5, **options) for retry_count in range(4)] == expected_delays


def test_large_retry_count_does_not_overflow():
    assert math.isfinite(compute_retry_delay(10**6, 0.5))
