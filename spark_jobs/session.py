"""The SparkSession for a job: the caller's, `spark-submit`'s, one on a Spark Connect server, or a private local one."""

import functools
import hashlib
import logging
import os
import re
import signal
import sys
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkContext, SparkFiles
from pyspark.errors import PySparkException
from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

from sdnet_core.errors import SDNetError
from sdnet_core.process.environment import environment, usable_cores
from sdnet_core.process.source import ROOT, source_zip
from spark_jobs.java import check_java

LOOPBACK_CONF = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}
LOOPBACK_ENV = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
_JAVA_OPTIONS = (
    "-XX:TieredStopAtLevel=1",  # the optimising compiler takes more of the cores than it gives back
    "-XX:ReservedCodeCacheSize=256m",  # without that compiler the default is 48 MB, which a job's planning fills
    "-XX:+UseParallelGC",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",  # this JVM runs nothing but Spark
    # Arrow would check each value's place and presence, which Spark has just done.
    "-Darrow.enable_unsafe_memory_access=true",
    "-Darrow.enable_null_check_for_get=false",
)
_BUNDLE = "sdnet.zip"
_CONNECT = "sc://"
_HAVE_CODE: weakref.WeakSet[SparkSession] = weakref.WeakSet()
"""The Spark Connect sessions that have been sent our packages."""


def is_connect(spark: object) -> bool:
    """Whether it is a Spark Connect session. That class is no subclass of SparkSession, and its module needs gRPC."""
    return any(kind.__module__ == "pyspark.sql.connect.session" for kind in type(spark).__mro__)


@contextmanager
def spark_session(
    given: SparkSession | None = None,
    *,
    master: str | None = None,
    conf: Mapping[str, str] | None = None,
    verbose: bool = False,
) -> Iterator[SparkSession]:
    """A session whose executors can import SDNet. One that was running already is left running."""
    with ExitStack() as stack:
        stack.enter_context(_plain_errors(verbose))
        spark = given or SparkSession.getActiveSession()
        if spark is None and (master or os.environ.get("SPARK_REMOTE", "")).startswith(_CONNECT):
            spark = stack.enter_context(_connected(master or os.environ["SPARK_REMOTE"], conf or {}))
        elif spark is None:
            spark = stack.enter_context(_new_session(master, conf or {}, verbose))
        elif master or conf:
            raise SDNetError("A SparkSession is already running: set its master and settings where it is made.")
        _ship_code(spark)
        yield spark


@contextmanager
def spark_when_needed(given: SparkSession | None, **options: Any) -> Iterator[Callable[[], SparkSession]]:
    """Gives a function that opens a `spark_session` at its first call, so that mistakes are refused before that."""
    with ExitStack() as stack:
        yield functools.cache(lambda: stack.enter_context(spark_session(given, **options)))


@contextmanager
def _connected(address: str, conf: Mapping[str, str]) -> Iterator[SparkSession]:
    try:
        spark = SparkSession.builder.remote(address).config(map=dict(conf)).getOrCreate()
    except ImportError as error:
        raise SDNetError(f"Spark Connect needs more packages: pip install 'pyspark[connect]'. {error}") from None
    try:
        yield spark
    finally:
        spark.stop()


@contextmanager
def _new_session(master: str | None, conf: Mapping[str, str], verbose: bool) -> Iterator[SparkSession]:
    settings = {"spark.app.name": "sdnet", "spark.ui.showConsoleProgress": "false"}
    variables: dict[str, str] = {}
    # spark-submit has started the JVM, and has settled the master and all else.
    own_jvm = "PYSPARK_GATEWAY_PORT" not in os.environ and SparkContext._gateway is None
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        check_java()
        master = master or conf.get("spark.master", "local[*]")
        if master.startswith("local"):
            settings |= _local_conf()
            variables |= LOOPBACK_ENV
        if _is_in_process(master) and ROOT.is_dir() and "spark.pyspark.python" not in conf:
            settings["spark.python.daemon.module"] = "spark_jobs.daemon"
        # Outside spark-submit, PySpark takes the executors' Python from the environment alone.
        named = None if _is_in_process(master) else os.environ.get("PYSPARK_PYTHON")
        variables["PYSPARK_PYTHON"] = conf.get("spark.pyspark.python") or named or sys.executable
    if master:
        settings["spark.master"] = master
    interrupt = signal.getsignal(signal.SIGINT)
    with environment(variables):
        with nullcontext() if verbose else _children_kept_quiet():
            spark = SparkSession.builder.config(map={**settings, **conf}).getOrCreate()
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, interrupt)  # PySpark's handler would outlive its JVM
        try:
            yield spark
        finally:
            spark.stop()
            if own_jvm:
                _end_jvm()


@contextmanager
def _children_kept_quiet() -> Iterator[None]:
    """A JVM started here has a scratch file as its standard error, which is shown if it fails to start."""
    terminal = os.dup(2)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        try:
            yield
        except PySparkException:
            log.seek(0)
            raise SDNetError(f"Spark did not start: {_cause(log.read().decode(errors='replace'))}") from None
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)


def _is_in_process(master: str) -> bool:
    return bool(re.fullmatch(r"local(\[.*\])?", master))


def _local_conf() -> dict[str, str]:
    cores = usable_cores()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20
    return LOOPBACK_CONF | {
        "spark.driver.memory": f"{max(1536, min(768 * cores, memory // 3))}m",
        "spark.driver.defaultJavaOptions": " ".join(_JAVA_OPTIONS),
        "spark.driver.defaultExtraClassPath": _busiest_jars(),
        # Text shrinks too little to pay for that on a local disk.
        "spark.rdd.compress": "false",
        "spark.shuffle.compress": "false",
        "spark.shuffle.sort.bypassMergeThreshold": "1",  # the bypass writes every byte twice
        # These guard against a network's faults, and against steps that give other rows when they are retried.
        "spark.shuffle.checksum.enabled": "false",
        "spark.sql.shuffle.orderIndependentChecksum.enabled": "false",
        "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch": "false",
        "spark.shuffle.file.buffer": "1m",
        "spark.buffer.size": str(1 << 20),
        "spark.buffer.pageSize": "4m",  # each sort and aggregate clears a page, however few its rows
        "spark.sql.inMemoryColumnarStorage.compressed": "false",
        "spark.sql.inMemoryColumnarStorage.batchSize": "2048",
        # With any other limit, Spark measures the batch after each row. The jobs bound a partition's bytes already.
        "spark.sql.execution.arrow.maxBytesPerBatch": str((1 << 31) - 1),
        # The jobs size their own shuffles and choose their own joins, so more planning would only take time.
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.shuffle.partitions": str(cores),
        "spark.sql.maxSinglePartitionBytes": str(1 << 62),
        "spark.sql.constraintPropagation.enabled": "false",
        "spark.sql.lightweightPlanChangeValidation": "false",
        "spark.sql.analyzer.failAmbiguousSelfJoin": "false",
        "spark.sql.codegen.cache.maxEntries": "1000",
        "spark.sql.artifact.isolation.enabled": "false",  # generated code would look for each class over a socket
        # These serve Spark's web page and its messages about SQL, which nobody sees.
        "spark.sql.ui.explainMode": "simple",
        "spark.sql.ui.retainedExecutions": "10",
        "spark.sql.dataFrameQueryContext.enabled": "false",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        # Workers keep freed memory for the next block, rather than fault its pages in again.
        "spark.executorEnv.ARROW_DEFAULT_MEMORY_POOL": "system",
        "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    }


def _busiest_jars() -> str:
    """Java looks for each class in one jar after another, of some 300. Most of those that a job loads are in these."""
    jars = Path(_find_spark_home(), "jars")
    names = ("spark-catalyst", "spark-sql", "spark-core", "scala-library", "spark-common", "netty", "jackson", "log4j")
    return os.pathsep.join(str(jar) for name in names for jar in sorted(jars.glob(f"{name}*.jar")))


def _end_jvm() -> None:
    """PySpark keeps its JVM until Python exits, and a later session could not change its settings."""
    gateway = SparkContext._gateway
    assert gateway is not None
    gateway.shutdown()
    gateway.proc.stdin.close()
    gateway.proc.wait()
    SparkContext._gateway = SparkContext._jvm = None


def _ship_code(spark: SparkSession) -> None:
    """Send our packages to the executors, unless `--py-files` or an earlier job has."""
    if not ROOT.is_dir():
        return
    if is_connect(spark):
        _ship_to_server(spark)
        return
    if Path(SparkFiles.get(_BUNDLE)).exists():
        return
    context = spark.sparkContext
    if _is_in_process(str(context.master)):
        # Local workers import from disk, which keeps numba's cache of compiled kernels in use.
        paths = context.environment.get("PYTHONPATH", "").split(os.pathsep)
        context.environment["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, [*paths, str(ROOT)])))
        return
    # Spark serves the file from here for as long as the session lives, then deletes the folder.
    bundle = Path(tempfile.mkdtemp(dir=SparkFiles.getRootDirectory()), _BUNDLE)
    bundle.write_bytes(source_zip())
    context.addPyFile(str(bundle))


def _ship_to_server(spark: SparkSession) -> None:
    if spark not in _HAVE_CODE:
        content = source_zip()
        with tempfile.TemporaryDirectory() as folder:
            # A server refuses a second file of one name with other content.
            bundle = Path(folder, f"sdnet-{hashlib.sha256(content).hexdigest()[:16]}.zip")
            bundle.write_bytes(content)
            spark.addArtifact(str(bundle), pyfile=True)
        _HAVE_CODE.add(spark)


@contextmanager
def _plain_errors(verbose: bool) -> Iterator[None]:
    """Turn a failed Spark job into its root cause, without the Java stack trace."""
    if verbose:
        yield
        return
    loggers = [logging.getLogger(name) for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger")]
    for logger in loggers:
        logger.disabled = True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="PySpark does not yet fully support pandas")
            yield
    except (PySparkException, Py4JError) as error:
        raise SDNetError(_explain(str(error))) from None
    finally:
        for logger in loggers:
            logger.disabled = False


def _cause(trace: str) -> str:
    causes = re.findall(r"[\w.$]*(?:Exception|Error): (.+)", trace)
    lines = trace.strip().splitlines() or [""]
    # An error of Spark SQL starts with its class, in brackets, and ends with the query's plan.
    return str(causes[-1] if causes else lines[0 if re.match(r"\[[A-Z_.]+\]", lines[0]) else -1]).rstrip(".;")


def _explain(trace: str) -> str:
    if ours := re.search(r"SDNetError: (.+)", trace):
        return ours[1]
    return f"Spark failed: {_cause(trace)}. --verbose shows Spark's log."
