"""Spark for the baselines: as it comes, but for the memory and partitions that its users would set."""

import sys

from pyspark.sql import SparkSession

from sdnet_core.environment import environment, usable_cores


def stock_session():
    """On loopback alone."""
    settings = {
        "spark.master": "local[*]",
        "spark.driver.memory": "8g",
        "spark.sql.shuffle.partitions": 4 * usable_cores(),
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    variables = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost", "PYSPARK_PYTHON": sys.executable}
    with environment(variables):
        return SparkSession.builder.config(map=settings).getOrCreate()
