import os

# Tests run in two processes on small arrays, where threaded BLAS only gets in its own way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")
