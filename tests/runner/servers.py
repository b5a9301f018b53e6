"""Real servers on loopback, for the tests, the fault script and the benchmarks: Postgres, Dask, a slow link."""

import getpass
import itertools
import json
import os
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

PASSWORD = "s3cret-pw"


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.2)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_tree(popen):
    with suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(popen.pid), *psutil.Process(popen.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    popen.wait()


def postgres_programs():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return initdb and Path(initdb).parent


class Postgres:
    def __init__(self, parent=None):
        self.folder, self.port = Path(tempfile.mkdtemp(dir=parent)), free_port()
        self.user = "nobody" if getpass.getuser() == "root" else None  # Postgres will not run as root
        self.numbers = itertools.count()
        (self.folder / "password").write_text(PASSWORD, encoding="utf-8")
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run(
            "initdb",
            "-U",
            "tester",
            "--pwfile=password",
            "-A",
            "password",
            "-E",
            "UTF8",
            "--no-sync",
            "--wal-segsize=1",
        )
        self.start()

    def _run(self, program, *arguments, check=True):
        command = [postgres_programs() / program, "-D", "data", *arguments]
        return subprocess.run(command, cwd=self.folder, user=self.user, check=check, capture_output=True)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -c unix_socket_directories='' -c min_wal_size=2MB -c max_wal_size=64MB"
        if self._run("pg_ctl", "status", check=False).returncode:
            self._run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "-w", "-m", mode, check=False)

    def url(self, database="postgres"):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        """An empty schema, which to studyrunner is an empty database, and is far quicker to make."""
        schema = f"schema_{next(self.numbers)}"
        self.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url()}?options=-csearch_path%3D{schema}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class SlowLink(socketserver.ThreadingTCPServer):
    """A proxy for a port on loopback. What comes back shares one link of so many bytes a second, and is counted."""

    daemon_threads = True

    def __init__(self, port, rate):
        super().__init__(("127.0.0.1", 0), None)
        self.far_port, self.rate, self.carried, self.link = port, rate, 0, threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, near, _):
        with socket.create_connection(("127.0.0.1", self.far_port)) as far:
            threading.Thread(target=self._carry, args=(near, far, False), daemon=True).start()
            self._carry(far, near, True)

    def _carry(self, source, sink, is_slow):
        with suppress(OSError):
            while chunk := source.recv(16384):
                if is_slow:
                    with self.link:
                        time.sleep(len(chunk) / self.rate)
                        self.carried += len(chunk)
                sink.sendall(chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Dask:
    """`dask scheduler` and `dask worker` processes, which run in an empty folder of their own."""

    def __init__(self, protocol="tcp", environment=None):
        self.folder = Path(tempfile.mkdtemp())
        self.environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])} | (environment or {})
        self.protocol, self.processes = protocol, []
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        self.address = wait_for(self._address)

    def _address(self):
        with suppress(OSError, ValueError):
            return json.loads((self.folder / "scheduler.json").read_text(encoding="utf-8"))["address"]

    def _start(self, *arguments, environment=None):
        local = [
            "--host",
            "127.0.0.1",
            "--protocol",
            self.protocol,
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *local],
            cwd=self.folder,
            env=self.environment | (environment or {}),
            stderr=subprocess.DEVNULL,
        )
        self.processes.append(process)
        return process

    def worker(self, threads=1, environment=None):
        options = ["--no-nanny", "--nthreads", str(threads), "--local-directory", str(self.folder)]
        return self._start("worker", self.address, *options, environment=environment)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            if process.poll() is None:
                kill_tree(process)
        shutil.rmtree(self.folder, ignore_errors=True)
