"""What an S3 cache saves, and what one that is slow or fails costs, beside a build with none.

python -m benchmarks.cache.remote [VARIANTS]     # needs MinIO on the PATH
"""

import contextlib
import os
import select
import socket
import socketserver
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import fsspec

from benchmarks.helpers.many_variants import write_project
from benchmarks.helpers.processes import free_port
from benchmarks.helpers.tables import print_head, print_row
from kernmill.util.text import count

_DELAYS = (0, 0.03, 0.1, 0.3, 1, 3, 1000)  # seconds, before each request is passed on
_USER, _SECRET = "dummy-user", "dummy-secret"


@contextlib.contextmanager
def _minio(folder: str) -> Iterator[int]:
    port, settings = free_port(), {"MINIO_ROOT_USER": _USER, "MINIO_ROOT_PASSWORD": _SECRET}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": folder}
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", f"{folder}/data"]
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(3)
            endpoint = f"http://127.0.0.1:{port}"
            fsspec.filesystem("s3", key=_USER, secret=_SECRET, endpoint_url=endpoint).mkdir("cache")
            yield port
        finally:
            server.kill()


@contextlib.contextmanager
def _delaying(port: int, seconds: float) -> Iterator[int]:
    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
                while data := (source := select.select([self.request, far], [], [])[0][0]).recv(
                    1 << 16
                ):
                    time.sleep(seconds * data.startswith((b"GET /", b"PUT /")))
                    (self.request if source is far else far).sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 64

    with Server(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def _build(variants: int, prefix: str = "", port: int = 0) -> tuple[float, int]:
    """The seconds on a new machine, and the warnings."""
    with tempfile.TemporaryDirectory() as folder:
        write_project(root := Path(folder, "project"), variants)
        variables = {
            "KERNMILL_CACHE": f"{folder}/store",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        }
        variables["KERNMILL_REMOTE_CACHE"] = prefix and f"s3://{_USER}:{_SECRET}@cache/{prefix}"
        command, began = [sys.executable, "-m", "kernmill"], time.monotonic()
        output = subprocess.check_output(
            command, cwd=root, env=os.environ | variables, stderr=subprocess.STDOUT, text=True
        )
        return time.monotonic() - began, output.count("the remote cache")


def main() -> None:
    variants = int(sys.argv[1]) if sys.argv[1:] else 200
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    alone = statistics.median(_build(variants)[0] for _ in range(3))

    def added(prefix: str, port: int) -> str:
        seconds, warnings = _build(variants, prefix, port)
        cost = f"{seconds - alone:+.1f} s ({seconds / alone:.2f}x)"
        return f"{cost}, {count(warnings, 'warning')}" if warnings else cost

    print_head(f"Beside {alone:.1f} s with no cache", ["delay", "an empty cache", "a full one"])
    with tempfile.TemporaryDirectory() as folder, _minio(folder) as port:
        _build(variants, "full", port)
        for delay in _DELAYS:
            with _delaying(port, delay) as near:
                print_row([f"{delay} s", added(f"empty-{delay}", near), added("full", near)])
    print_row(["down", added("full", port), ""])


if __name__ == "__main__":
    main()
