"""Servers on loopback, for the remote cache and the cluster."""

import contextlib
import functools
import http.server
import os
import socket
import subprocess
import sys
import threading
import time

from support import wait_for

USER, SECRET = "dummy-user", "dummy/secret+of+the+tests"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def web(folder, before=lambda handler: None):
    """Serves a folder. `before` sees each request, and may answer it by returning a status."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(OSError):
                self.send_error(status) if (status := before(self)) else super().do_GET()

        def log_message(self, *arguments):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def minio(folder):
    """With the bucket `cache`. Yields the variables that lead a client to it, and nowhere else."""
    import s3fs

    port, private = free_port(), {"HOME": str(folder), "PATH": os.environ["PATH"]}
    settings = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": SECRET}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    endpoint = f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, env=private | settings, stdout=subprocess.DEVNULL) as server:
        client = s3fs.S3FileSystem(key=USER, secret=SECRET, endpoint_url=endpoint)

        def is_ready():
            with contextlib.suppress(Exception):
                return client.mkdir("cache") is None

        try:
            wait_for(is_ready)
            yield {"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
        finally:
            server.kill()


class DaskCluster(contextlib.ExitStack):
    """A scheduler and its workers, each a process of its own."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self.address = folder, f"tcp://127.0.0.1:{free_port()}"
        self.scheduler = self._start("scheduler", "--port", self.address.rpartition(":")[2])
        self.workers()

    def _start(self, *words, prefix=(), env=None):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [*prefix, sys.executable, "-m", "dask", *words, *local]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, cwd=self._folder, env=os.environ | (env or {}), **quiet)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def workers(self):
        import distributed

        with distributed.Client(self.address, timeout=60) as client:
            return set(client.nthreads())

    def add_worker(self, *words, **options):
        before = self.workers()
        own = ["--no-nanny", "--nthreads", "2", "--local-directory", self._folder / "workers"]
        process = self._start("worker", self.address, *own, *words, **options)
        wait_for(lambda: time.sleep(0.2) or self.workers() - before)
        return process
