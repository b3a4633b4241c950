"""The entry point. BLAS reads its thread count at import, so it is set before any other import."""

import os

if __name__ == "__main__":
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = "1"

    from benchmarks.cli import app

    app(prog_name="python -m benchmarks")
