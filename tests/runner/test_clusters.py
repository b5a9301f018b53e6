"""Real `dask scheduler` and `dask worker` processes, TLS, SLURM's job script, and the fault script in short."""

import os
import random
import shutil
import sys
from pathlib import Path

import psutil
import pytest

import studyrunner
from studyrunner.errors import UserError
from tests.runner import faults
from tests.runner.servers import Dask, free_port, is_alive, wait_for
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


def test_tls_works_through_dasks_own_settings():
    from distributed.security import Security

    keys = Security.temporary()
    Path("cert.pem").write_text(keys.tls_ca_file)
    Path("key.pem").write_text(keys.tls_client_key)
    prefix, cert, key = "DASK_DISTRIBUTED__COMM__", os.path.abspath("cert.pem"), os.path.abspath("key.pem")
    settings = {f"{prefix}REQUIRE_ENCRYPTION": "True", f"{prefix}TLS__CA_FILE": cert}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"{prefix}TLS__{role}__CERT": cert, f"{prefix}TLS__{role}__KEY": key}
    with Dask("tls", settings) as dask:
        dask.worker()
        keyless = command("run", write("."), "--scheduler", dask.address)
        assert (keyless.returncode, "certificate settings" in keyless.stderr) == (2, True)
        assert command("run", "toy", "--scheduler", dask.address, env=os.environ | settings).returncode == 0
    assert dask.address.startswith("tls://")
    assert done(None) == 48


def test_an_absent_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("studyrunner.engine.cluster.CONNECT_SECONDS", 1)
    with pytest.raises(UserError, match="cannot be reached"):
        studyrunner.run(write("."), scheduler=f"tcp://127.0.0.1:{free_port()}")


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Stand-ins for SLURM's commands: `sbatch` runs the job script on this machine."""
    scripts = {
        "sbatch": 'grep -q "p nowhere" "$1" && { echo invalid partition >&2; exit 1; }\n'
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


def test_slurms_job_script_starts_a_worker_and_a_job_that_ends_is_replaced(slurm):
    run = start("run", write(".", DEFINITION.replace("pause = 0", "pause = 0.2")), "--slurm", "slurm.toml")
    wait_for(lambda: done(None))
    first = psutil.Process(int(Path("job.id").read_text()))
    for process in (first, *first.children(recursive=True)):
        process.kill()
    said = run.communicate(timeout=120)[1]
    assert (run.returncode, done(None)) == (0, 48), said
    script = Path("job.sh").read_text()
    for part in ("#SBATCH -p short", "#SBATCH --cpus-per-task=2", "#SBATCH -t 02:00:00", "--nthreads 2", "tls://"):
        assert part in script
    assert sys.executable in script
    job = int(Path("job.id").read_text())
    assert Path("cancelled").read_text().split() == [str(first.pid), str(job)]
    wait_for(lambda: not psutil.pid_exists(job) or not is_alive(psutil.Process(job)))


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
