"""Real `dask scheduler` and `dask worker` processes, TLS, SLURM's job script, and the fault script in short."""

import os
import random
import re
import shutil
import sys
from datetime import datetime
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

import studyrunner
from studyrunner.errors import UserError
from tests.runner import faults
from tests.runner.servers import Dask, SlowLink, free_port, is_alive, wait_for
from tests.runner.support import DEFINITION, command, done, edit, everything, start, write, write_simple

pytestmark = pytest.mark.slow


def test_workers_join_and_leave_and_get_the_study_with_no_shared_disk():
    definition = DEFINITION.replace("pause = 0", "pause = 0.02").replace("replications = 6", "replications = 60")
    for folder in ("kept", "taken"):
        write(folder, definition)
        edit(f"{folder}/toy.py", 'TARGETS = ["a", "b", "c"]', "from names import TARGETS")
        reading = "import pathlib\nTARGETS = (pathlib.Path(__file__).parent / 'names.csv').read_text().split()"
        Path(folder, "names.py").write_text(reading)
        Path(folder, "names.csv").write_text("a b c")
    with Dask() as dask:
        run = start("run", "taken/toy.toml", "--scheduler", dask.address)
        assert "Storing names.csv" in run.stderr.readline()
        assert "Waiting for a worker" in run.stderr.readline()
        shutil.rmtree("taken")
        first = dask.worker()
        wait_for(lambda: done(None) > 20)
        first.terminate()
        dask.worker(threads=2)
        said = run.communicate(timeout=120)[1]
        assert run.returncode == 0, said
    studyrunner.run("kept/toy.toml", db="local.db", workers=4)
    assert everything(None) == everything("local.db")


@pytest.mark.parametrize("joins", ["before", "during"])
def test_a_worker_of_another_version_is_refused(joins, tmp_path):
    other = shutil.copytree(Path(studyrunner.__file__).parent, tmp_path / "other/studyrunner")
    edit(other / "__init__.py", f'"{studyrunner.__version__}"', '"0.0.1"')
    with Dask() as dask:
        if joins == "before":
            from distributed import Client

            dask.worker(environment={"PYTHONPATH": str(other.parent)})
            with Client(dask.address, set_as_default=False) as client:
                client.wait_for_workers(1)
        run = start("run", write("."), "--scheduler", dask.address)
        if joins == "during":
            run.stderr.readline()
            dask.worker(environment={"PYTHONPATH": str(other.parent)})
        said = run.communicate(timeout=120)[1]
    assert f"refused: it has studyrunner 0.0.1, not {studyrunner.__version__}" in said
    assert (run.returncode, done(None)) == (2, 0)


def test_a_worker_that_cannot_load_the_plugin_is_refused(tmp_path):
    from distributed import Client

    other = shutil.copytree(Path(studyrunner.__file__).parent, tmp_path / "other/studyrunner")
    (other / "engine/worker/plugin.py").unlink()
    with Dask() as dask, Client(dask.address, set_as_default=False) as client:
        dask.worker(environment={"PYTHONPATH": str(other.parent)})
        client.wait_for_workers(1)
        with pytest.raises(UserError, match=r"cannot run studyrunner .*No module named.*Install that version"):
            studyrunner.run(write("."), scheduler=dask.address)
        wait_for(
            lambda: "toy-" not in client.run_on_scheduler(lambda dask_scheduler: str([*dask_scheduler.worker_plugins]))
        )


def test_an_interrupted_run_frees_a_shared_worker_from_code_that_hangs():
    with Dask() as dask:
        worker = psutil.Process(dask.worker().pid)
        run = start(
            "run",
            write_simple(".", f"open({str(Path('hung').resolve())!r}, 'w')\ntime.sleep(999)"),
            "--scheduler",
            dask.address,
        )
        wait_for(Path("hung").exists)
        (child,) = worker.children()
        run.kill()
        run.communicate()
        wait_for(lambda: not is_alive(child))


def test_two_runs_share_a_worker_and_each_takes_only_its_own_plugin_away():
    from distributed import Client

    def plugins():
        on_scheduler = client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.worker_plugins])
        on_scheduler += client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.plugins])
        (on_worker,) = client.run(lambda dask_worker: [*dask_worker.plugins]).values()
        return [sum(name.startswith("toy-") for name in names) for names in (on_scheduler, on_worker)]

    started, gate = Path("started").resolve(), Path("gate").resolve()
    waiting = f"open({str(started)!r}, 'w')\nwhile not os.path.exists({str(gate)!r}):\n    time.sleep(0.1)\n"
    with Dask() as dask, Client(dask.address, set_as_default=False) as client:
        worker = psutil.Process(dask.worker(threads=2).pid)
        slow = start("run", write_simple("slow", waiting + "return fine(u / 2)"), "--scheduler", dask.address)
        wait_for(started.exists)
        (busy,) = worker.children()
        quick = write_simple("quick", "return fine(u)")
        studyrunner.run(quick, db="quick.db", scheduler=dask.address)
        wait_for(lambda: plugins() == [2, 1] and worker.children() == [busy])
        gate.touch()
        said = slow.communicate(timeout=120)[1]
        assert slow.returncode == 0, said
        wait_for(lambda: plugins() == [0, 0] and not worker.children())
    assert list(studyrunner.results("toy").p_value) == list(studyrunner.results("toy", db="quick.db").p_value / 2)


def test_a_worker_that_is_restarted_gets_the_plugin_again():
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        (before,) = client.nthreads()
        path = write_simple(".", "time.sleep(0.2)\nreturn fine(u)")
        run = start("run", path, "--scheduler", cluster.scheduler_address)
        wait_for(lambda: done(None))
        client.restart_workers([before])
        assert done(None) < 12
        said = run.communicate(timeout=120)[1]
    assert (run.returncode, done(None), studyrunner.status("toy").failed) == (0, 12, 0), said


def test_the_dashboard_is_served_on_loopback_and_names_the_study():
    pytest.importorskip("bokeh")
    body = "open('started', 'w')\nwhile not os.path.exists('gate'):\n    time.sleep(0.1)\nreturn fine(u)"
    run = start("run", write_simple(".", body), "--workers", 1, "--dashboard")
    try:
        link = re.fullmatch(r"Dask's dashboard is at (http://127.0.0.1:\d+)/status\n", run.stderr.readline())[1]
        wait_for(Path("started").exists)
        direct = build_opener(ProxyHandler({}))
        assert b"Bokeh.embed" in direct.open(f"{link}/status").read()
        assert b"toy-" in direct.open(f"{link}/info/main/logs.html").read()
        sockets = psutil.Process(run.pid).net_connections()
        assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}
    finally:
        Path("gate").touch()
        said = run.communicate(timeout=120)[1]
    assert (run.returncode, "distributed." in said) == (0, False), said


def test_a_dashboard_without_bokeh_is_refused_before_anything_is_stored(monkeypatch):
    monkeypatch.setitem(sys.modules, "bokeh", None)
    with pytest.raises(UserError, match="pip install bokeh"):
        studyrunner.run(write("."), dashboard=True)
    assert not Path("studyrunner.db").exists()


def test_dasks_logs_are_shown_if_asked_for():
    finished = command("run", write("."), "--workers", 1, "--dask-logs")
    assert (finished.returncode, "distributed.scheduler - INFO" in finished.stderr) == (0, True), finished.stderr


def test_a_run_does_not_need_the_private_attribute_of_dask_that_it_sets(monkeypatch):
    from distributed.comm import inproc

    class Manager(inproc.Manager):
        ip = "127.0.0.1"

    monkeypatch.setattr(inproc, "global_manager", manager := Manager())
    monkeypatch.setattr(inproc.InProcBackend, "manager", manager)
    del manager._ip
    studyrunner.run(write("."), workers=1)
    assert done(None) == 48


def tls_settings():
    """Those of the manual, for cert.pem and key.pem."""
    prefix, cert, key = "DASK_DISTRIBUTED__COMM__", os.path.abspath("cert.pem"), os.path.abspath("key.pem")
    settings = {f"{prefix}REQUIRE_ENCRYPTION": "True", f"{prefix}TLS__CA_FILE": cert}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"{prefix}TLS__{role}__CERT": cert, f"{prefix}TLS__{role}__KEY": key}
    return settings


def test_tls_works_through_dasks_own_settings():
    from distributed.security import Security

    keys = Security.temporary()
    Path("cert.pem").write_text(keys.tls_ca_file)
    Path("key.pem").write_text(keys.tls_client_key)
    settings = tls_settings()
    with Dask("tls", settings) as dask:
        dask.worker()
        keyless = command("run", write("."), "--scheduler", dask.address)
        assert (keyless.returncode, "certificate settings" in keyless.stderr) == (2, True)
        assert command("run", "toy", "--scheduler", dask.address, env=os.environ | settings).returncode == 0
    assert dask.address.startswith("tls://")
    assert done(None) == 48


def test_an_expired_certificate_does_not_concern_a_run_on_this_machine():
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=dask")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2020, 1, 1), datetime(2021, 1, 1))
    pem = serialization.Encoding.PEM
    Path("cert.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    Path("key.pem").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    finished = command("run", write("."), env=os.environ | tls_settings())
    assert (finished.returncode, done(None)) == (0, 48), finished.stderr


def test_a_result_that_takes_seconds_to_download_arrives():
    path = write_simple(".", 'return {"target": range(60_000), "estimate": rng.random(60_000)}', replications=1)
    edit("toy.py", '"target": "t", "is_null": True', '"target": range(60_000)')
    with Dask() as dask, SlowLink(int(dask.address.rpartition(":")[2]), rate=10e6 / 8) as link:
        dask.worker()
        finished = command("run", path, "--where", "n=1", "--scheduler", f"tcp://127.0.0.1:{link.server_address[1]}")
    assert (finished.returncode, done(None)) == (0, 1), finished.stderr
    assert link.carried > 2 * link.rate


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on open files")
def test_the_limit_on_open_files_is_raised_for_the_workers_or_named():
    import resource

    def run(soft, hard):
        limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        return command("run", "toy.toml", "--workers", 8, preexec_fn=limit)

    write(".")
    refused = run(40, 80)
    assert (refused.returncode, "enough files for 3 workers, not 8" in refused.stderr) == (2, True), refused.stderr
    finished = run(40, 104)
    assert (finished.returncode, done(None)) == (0, 48), finished.stderr


def test_an_absent_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("studyrunner.engine.backends.cluster.CONNECT_SECONDS", 1)
    with pytest.raises(UserError, match="cannot be reached"):
        studyrunner.run(write("."), scheduler=f"tcp://127.0.0.1:{free_port()}")


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Stand-ins for SLURM's commands: `sbatch` runs the job script on this machine, or fails once if it is `busy`."""
    scripts = {
        "sbatch": 'grep -q "p nowhere" "$1" && { echo invalid partition >&2; exit 1; }\n'
        "rm busy 2>/dev/null && { echo Socket timed out >&2; exit 1; }\n"
        'cp "$1" job.sh\nbash job.sh >job.log 2>&1 &\necho $! >job.id\necho "Submitted batch job $!"',
        "scancel": 'echo "$1" >>cancelled',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    Path("slurm.toml").write_text(
        'jobs = 1\ncores = 2\nmemory = "4GB"\nqueue = "short"\nwalltime = "02:00:00"\ndeath_timeout = 5\n'
        f'job_script_prologue = ["export PYTHONPATH={Path(__file__).parents[2]}"]\n'
        'worker_extra_args = ["--host 127.0.0.1", "--no-dashboard", "--dashboard-address 127.0.0.1:0"]\n'
        'scheduler_options = { host = "127.0.0.1" }\n'
    )
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT", "0.1s")


def test_slurms_job_script_starts_a_worker_and_a_job_that_ends_is_replaced_though_sbatch_fails_once(slurm):
    edit("slurm.toml", "cores = 2", "cores = 2\nprocesses = 2")
    run = start("run", write(".", DEFINITION.replace("pause = 0", "pause = 0.2")), "--slurm", "slurm.toml")
    wait_for(lambda: done(None))
    first = psutil.Process(int(Path("job.id").read_text()))
    Path("busy").touch()
    for process in (first, *first.children(recursive=True)):
        process.kill()
    said = run.communicate(timeout=120)[1]
    assert (run.returncode, done(None)) == (0, 48), said
    assert "Socket timed out" in said
    script = Path("job.sh").read_text()
    for part in ("#SBATCH -p short", "#SBATCH --cpus-per-task=2", "-t 02:00:00", "--mem=4G", "--nthreads 2", "tls://"):
        assert part in script
    assert sys.executable in script
    job = int(Path("job.id").read_text())
    assert Path("cancelled").read_text().split() == [str(first.pid), str(job)]
    wait_for(lambda: not psutil.pid_exists(job) or not is_alive(psutil.Process(job)))


def test_slurm_runs_without_tls_if_asked_and_outlasts_a_first_refusal(slurm):
    edit("slurm.toml", "cores = 2", "cores = 1\nsecurity = false")
    Path("busy").touch()
    finished = command("run", write("."), "--slurm", "slurm.toml", "--dashboard", "--dask-logs")
    assert "dashboard is at http://127.0.0.1:" in finished.stderr
    assert "distributed.scheduler - INFO" in finished.stderr
    assert (finished.returncode, done(None)) == (0, 48), finished.stderr
    assert "tcp://127.0.0.1" in Path("job.sh").read_text()
    assert not Path("busy").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"4GB"', "32000", "memory is 32000. Give a job's memory with its unit"),
        ('"4GB"', '"32000"', "with its unit"),
        ('"4GB"', '"plenty"', "with its unit"),
        ("cores = 2", "cores = 0", "cores is 0"),
        ("cores = 2", 'cores = 2\nsecurity = "false"', "true or false"),
    ],
)
def test_a_mistake_in_the_slurm_file_is_named_and_submits_nothing(slurm, old, new, message):
    edit("slurm.toml", old, new)
    with pytest.raises(UserError, match=message):
        studyrunner.run(write("."), slurm="slurm.toml")
    assert not Path("job.sh").exists()


def test_a_job_that_slurm_refuses_stops_the_run(slurm):
    edit("slurm.toml", "short", "nowhere")
    refused = command("run", write("."), "--slurm", "slurm.toml")
    assert (refused.returncode, "invalid partition" in refused.stderr) == (2, True), refused.stderr


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_every_fault_leaves_exactly_the_rows_of_an_undisturbed_run(database, request):
    if sys.platform != "linux":
        pytest.skip("needs Linux's prlimit and process groups")
    postgres = request.getfixturevalue("postgres") if database == "postgres" else None
    rig, rng = faults.Rig(Path.cwd(), postgres), random.Random(1)
    for fault in faults.POSTGRES_FAULTS if postgres else faults.FAULTS:
        rig.round(fault, rng)
