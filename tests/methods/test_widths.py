"""For every kind of network, order 4 with one loop removes the GP's error against sampling.

The samples are stored; ``python benchmarks/widths.py --remake`` draws them again.
"""

import pytest
from widths import ROWS, THEORIES, errors


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS)
def test_doubling_the_width_halves_the_gps_error_and_one_loop_removes_it(name):
    theories = {key: THEORIES[key] for key in ("GP", "order 4 + one loop")}
    narrow, wide = (errors(name, width, theories) for width in ROWS[name].widths[1:])
    assert narrow["GP"][0] / wide["GP"][0] == pytest.approx(2, abs=0.4)
    for found in (narrow, wide):
        assert found["order 4 + one loop"][0] < found["GP"][0] / 6
