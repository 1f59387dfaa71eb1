"""A throwaway Apache Cassandra node on loopback, from the jars that Maven resolves."""

import json
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.databases import free_port
from support.missing import unavailable
from support.runs import eventually

HERE = Path(__file__).parent

# Cassandra reaches into these parts of the JDK, which Java 17 closes by default.
_OPENED = [
    *(f"java.base/java.{each}" for each in ("io", "lang", "lang.reflect", "math", "net", "nio")),
    *(f"java.base/java.util{each}" for each in ("", ".concurrent", ".concurrent.atomic")),
    *(f"java.base/jdk.internal.{each}" for each in ("loader", "misc", "ref", "reflect")),
    "java.base/sun.nio.ch",
    "java.management.rmi/com.sun.jmx.remote.internal.rmi",
    "java.rmi/sun.rmi.registry",
    "java.rmi/sun.rmi.server",
    "jdk.management/com.sun.management.internal",
]


def _classpath(folder):
    if not (shutil.which("java") and shutil.which("mvn")):
        unavailable("Java 17 and Maven are not installed, and JOBSHAPE_TEST_CASSANDRA is not set")
    shutil.copy(HERE / "pom.xml", folder)
    command = ["mvn", "-B", "-q", "dependency:copy-dependencies", "-DincludeScope=runtime"]
    done = subprocess.run(
        [*command, "-DoutputDirectory=lib"], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return folder / "lib"


class Node:
    def __init__(self, folder, changes):
        self.port, self._folder, self._process = free_port(), folder, None
        self._jars, storage_port = _classpath(folder), free_port()
        seeds = [{"seeds": f"127.0.0.1:{storage_port}"}]
        settings = {
            "cluster_name": "jobshape tests",
            "num_tokens": 1,
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "SimpleSnitch",
            "seed_provider": [
                {
                    "class_name": "org.apache.cassandra.locator.SimpleSeedProvider",
                    "parameters": seeds,
                }
            ],
            "listen_address": "127.0.0.1",
            "rpc_address": "127.0.0.1",
            "storage_port": storage_port,
            "native_transport_port": self.port,
            # With the default, a lone node that is killed loses writes that it has acknowledged.
            "commitlog_sync": "batch",
            "auto_snapshot": False,
            "concurrent_reads": 4,
            "concurrent_writes": 16,
            "concurrent_compactors": 1,
            "native_transport_max_threads": 16,
            "write_request_timeout": "10s",
            "read_request_timeout": "10s",
        }
        (folder / "cassandra.yaml").write_text(json.dumps(settings | changes))

    def start(self):
        folder, log = self._folder, self._folder / "log"
        properties = {
            "cassandra.config": (folder / "cassandra.yaml").as_uri(),
            "cassandra.storagedir": folder,
            "cassandra-foreground": "yes",
            "cassandra.skip_wait_for_gossip_to_settle": 0,
            "cassandra.ring_delay_ms": 0,
            "logback.configurationFile": HERE / "logback.xml",
        }
        command = [
            *("java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
            f"-javaagent:{next(self._jars.glob('jamm-*.jar'))}",
            *(f"--add-opens={each}=ALL-UNNAMED" for each in _OPENED),
            *(f"-D{name}={value}" for name, value in properties.items()),
            *("-cp", f"{self._jars}/*", "org.apache.cassandra.service.CassandraDaemon"),
        ]
        with log.open("a") as output:
            self._process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)

        def is_listening():
            assert self._process.poll() is None, log.read_text()[-3000:]
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        eventually(is_listening, 300)

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()


@contextmanager
def running_node(**settings):
    """Yield a node that is listening. The arguments go into its cassandra.yaml."""
    with tempfile.TemporaryDirectory(prefix="jobshape-cassandra-") as folder:
        node = Node(Path(folder), settings)
        try:
            node.start()
            yield node
        finally:
            node.kill()
