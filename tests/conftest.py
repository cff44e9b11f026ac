import json
import os
import re

import pytest

# Tests run in two processes on small arrays, where threaded BLAS only gets in its own way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")


def pytest_addoption(parser):
    parser.addoption("--remake", action="store_true", help="run the stored sampling runs again")


@pytest.fixture
def stored(request):
    """``stored(run)`` gives the dict of arrays that a long, seeded ``run()`` returned.

    The dict holds estimates with their standard errors. It is kept beside the test, and
    ``make reference`` (pytest's ``--remake``) calls ``run`` again.
    """
    import numpy as np

    name = re.sub(r"[^\w.+-]+", "_", request.node.name.removeprefix("test_")).strip("_")
    path = request.path.parent / "reference" / f"{name}.json"

    def read(run):
        if request.config.getoption("--remake"):
            path.parent.mkdir(exist_ok=True)
            values = {key: np.asarray(value).tolist() for key, value in run().items()}
            path.write_text(json.dumps(values) + "\n")
        return {key: np.array(value) for key, value in json.loads(path.read_text()).items()}

    return read


def pytest_itemcollected(item):
    if "stored" in getattr(item, "fixturenames", ()):
        item.add_marker("stored")
