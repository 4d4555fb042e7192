"""Real jobs under the launchers other than MPICH's: Open MPI's, and srun on a Slurm cluster of this one host."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from ctypes.util import find_library
from pathlib import Path

import pytest

from singa import _launch
from support import ranked_runs

pytest.importorskip("mpi4py")
pytestmark = pytest.mark.slow

OPEN_MPI = {
    "MPI4PY_LIBMPI": find_library("mpi") or "",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",  # shared memory only
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
TOGETHER = [[0, 2, 0], [1, 2, 1]]


def require(*programs):
    if not all(map(shutil.which, programs)):
        pytest.skip(f"this needs {', '.join(programs)}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def slurm():
    """The variables that lead srun to a cluster which listens on the loopback address only."""
    require("slurmctld", "slurmd", "srun", "mpiexec.openmpi")
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))  # a short path, since sockets lie in it
        host = socket.gethostname().partition(".")[0]
        settings = f"""
            ClusterName=test SlurmctldHost={host}(127.0.0.1) SlurmctldPort={free_port()} SlurmdPort={free_port()}
            CommunicationParameters=NoInAddrAny,NoCtldInAddrAny AuthType=auth/none CredType=cred/none
            SlurmUser={folder.owner()} SlurmdUser={folder.owner()} ProctrackType=proctrack/pgid
            StateSaveLocation={folder} SlurmdSpoolDir={folder} SlurmctldPidFile={folder}/1 SlurmdPidFile={folder}/2
            SlurmdParameters=config_overrides
        """.split()
        nodes = f"NodeName={host} NodeAddr=127.0.0.1 CPUs=2", "PartitionName=all Nodes=ALL Default=YES"
        (folder / "slurm.conf").write_text("\n".join([*settings, *nodes, ""]))
        variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        for daemon in "slurmctld", "slurmd":
            process = subprocess.Popen([daemon, "-D"], env=os.environ | variables, stderr=subprocess.DEVNULL)
            cleanup.enter_context(process)
            cleanup.callback(process.terminate)
        yield variables


def launch(folder, launcher, variables):
    """Where each process found itself, a norm of the weights that each learnt, and what the job warned of."""
    command = [*launcher.split(), sys.executable, ranked_runs.__file__, "place", folder]
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | variables | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert not result.returncode, result.stderr
    places, norms = zip(*sorted(json.loads(file.read_text()) for file in folder.glob("*.json")), strict=True)
    return list(places), norms, result.stderr


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return pytest.approx(launch(tmp_path_factory.mktemp("alone"), "", {})[1] * 2, rel=1e-5)


@pytest.mark.parametrize(("interface", "library"), [("pmi2", {}), ("pmix", OPEN_MPI)], ids=["pmi2", "pmix"])
def test_srun_starts_one_job(slurm, alone, tmp_path, interface, library):
    assert launch(tmp_path, f"srun --mpi={interface} -n 2", slurm | library)[:2] == (TOGETHER, alone)


def test_srun_without_mpi_says_that_each_task_trains_alone(slurm, tmp_path):
    places, _, warned = launch(tmp_path, "srun --mpi=none -n 2", slurm)
    assert places == [[0, 1, 0]] * 2 and warned.count("2 tasks without MPI") == 1


def test_open_mpi_starts_one_job(alone, tmp_path):
    require("mpiexec.openmpi")
    places, norms, warned = launch(tmp_path, "mpiexec.openmpi -n 2 --oversubscribe --bind-to none", OPEN_MPI)
    assert (places, norms) == (TOGETHER, alone) and "--bind-to" not in warned


def test_open_mpis_binding_to_one_core_is_told(tmp_path):
    require("mpiexec.openmpi")
    has_more_cores = len(_launch._cores(os.sched_getaffinity(0))) > 1
    assert ("Add --bind-to none" in launch(tmp_path, "mpiexec.openmpi -n 1", OPEN_MPI)[2]) == has_more_cores


@pytest.mark.parametrize(
    ("launcher", "library"),
    [
        ("mpiexec -n 2 env -u MPI_LOCALRANKID -u MPI_LOCALNRANKS", {}),
        ("mpiexec.openmpi -n 2 --oversubscribe env -u OMPI_COMM_WORLD_SIZE", OPEN_MPI),
    ],
    ids=["pmi", "pmix"],
)
def test_mpi_tells_what_the_launcher_does_not(tmp_path, launcher, library):
    require(launcher.split()[0])
    assert launch(tmp_path, launcher, library)[0] == TOGETHER
