"""For every kind of network, order 4 with one loop removes the GP's error against sampling."""

import pytest
from widths import ROWS, errors


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS)
def test_doubling_the_width_halves_the_gps_error_and_one_loop_removes_it(name):
    row = ROWS[name]
    narrow, wide = (errors(row.net(width), 600, 16) for width in row.widths[1:])
    assert narrow["GP"][0] / wide["GP"][0] == pytest.approx(2, abs=0.4)
    for found in (narrow, wide):
        assert found["order 4 + one loop"][0] < found["GP"][0] / 6
