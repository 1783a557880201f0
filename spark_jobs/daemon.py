"""Starts the Python workers of a private local Spark, as `pyspark.daemon` does, with their imports done once."""

import gc
import importlib
import sys
from pathlib import Path

# Arrow imports pandas when it first converts a list. These libraries all make their threads anew after a fork.
_IMPORTS = ("pyspark.worker", "pandas", "pyarrow.compute", "pyarrow.parquet", "numba")


def _main() -> None:
    # Spark puts zipped copies of PySpark and Py4J first. They have no bytecode, so each start would compile them.
    sys.path.sort(key=lambda entry: Path(entry).suffix in (".zip", ".jar"))
    for name in _IMPORTS:
        importlib.import_module(name)
    gc.freeze()  # a worker collects after every task
    importlib.import_module("pyspark.daemon").manager()


if __name__ == "__main__":
    _main()
