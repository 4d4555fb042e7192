"""What a rank makes of its environment. None of this needs MPI."""

import os
import subprocess
import sys

import pytest

from singa import _launch, distributed
from singa.engine.device import HostDevice

MPICH = {"PMI_RANK": "5", "PMI_SIZE": "8", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "4"}
OPEN_MPI = {
    f"OMPI_COMM_WORLD_{name}": value
    for name, value in zip(("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"), "5814", strict=True)
}
SRUN = {
    "SLURM_PROCID": "5",
    "SLURM_STEP_NUM_TASKS": "8",
    "SLURM_LOCALID": "2",
    "SLURM_NODEID": "1",
    "SLURM_STEP_TASKS_PER_NODE": "3(x2),2",
}
PMIX = {"PMIX_RANK": "5", "PMIX_NAMESPACE": "slurm.pmix.3.0"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (0, 1, 0)),
        (MPICH, (5, 8, 1)),
        (OPEN_MPI, (5, 8, 1)),
        ({"PMI_RANK": "3", "PMI_SIZE": "many"}, (0, 1, 0)),
        (SRUN | PMIX, (5, 8, 2)),
        (SRUN | {"PMI_RANK": "5", "PMI_SIZE": "8"}, (5, 8, 2)),
        (SRUN | MPICH, (5, 8, 1)),  # mpiexec within an allocation starts its own helpers through srun
        (SRUN | PMIX | OPEN_MPI, (5, 8, 1)),
        (SRUN, (0, 1, 0)),
    ],
)
def test_the_place_in_the_job(monkeypatch, variables, expected):
    monkeypatch.setattr(os, "environ", variables)
    assert (distributed.rank(), distributed.size(), distributed.local_rank()) == expected


@pytest.mark.parametrize(("host", "ranks"), [("0", 3), ("1", 3), ("2", 2)])
def test_srun_tells_how_many_ranks_each_host_has(monkeypatch, host, ranks):
    monkeypatch.setattr(os, "environ", SRUN | PMIX | {"SLURM_NODEID": host})
    assert _launch.place()[3] == ranks


def test_hyper_threads_stay_together_and_all_ranks_get_as_many():
    cores = [[cpu, cpu + 5] for cpu in range(5)]
    assert [_launch.cores_of(rank, 2, cores) for rank in range(2)] == [[0, 5, 1, 6], [2, 7, 3, 8]]
    assert _launch.cores_of(0, 6, cores) == []


@pytest.mark.parametrize(
    ("own", "launchers", "inherited", "pinned", "threads"),
    [
        (8, 8, {}, [[2, 3]], None),
        (2, 8, {}, [], None),
        (2, 2, {}, [], "1"),
        (8, 8, {"SINGA_RANK_PROCESS": "0"}, [], None),
    ],
    ids=["shared out", "bound by the launcher", "too few cores", "a rank's child"],
)
def test_sharing_the_cores(monkeypatch, own, launchers, inherited, pinned, threads):
    masks = []
    monkeypatch.setattr(os, "environ", MPICH | inherited)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(launchers if pid else own)), raising=False)
    monkeypatch.setattr(os, "sched_setaffinity", lambda pid, cpus: masks.append(cpus), raising=False)
    monkeypatch.setattr(_launch, "_cores", lambda cpus: [[cpu] for cpu in sorted(cpus)])
    _launch.share_cores()
    assert (masks, os.environ.get("OMP_NUM_THREADS")) == (pinned, threads)


def test_the_ranks_of_a_host_take_turns_at_its_gpus(monkeypatch):
    class ThreeGpus(HostDevice):
        @classmethod
        def count(cls):
            return 3

    found = []
    for local_rank in range(4):
        monkeypatch.setattr(os, "environ", MPICH | {"MPI_LOCALRANKID": str(local_rank)})
        found.append(ThreeGpus.default_id())
    assert found == [0, 1, 2, 0]


@pytest.mark.parametrize(("variables", "message"), [({}, ""), (MPICH, "8 ranks needs mpi4py")])
def test_only_a_job_needs_mpi4py(variables, message):
    script = (
        "import sys; sys.modules['mpi4py'] = None\n"
        "from singa import optimizer, parameters, trainer, zoo\n"
        "model = zoo.mlp()\n"
        "trainer.SGD(model, parameters.create(model), optimizer.SGD(lr=0.1)).train(list)"
    )
    result = subprocess.run([sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True)
    assert bool(result.returncode) == bool(message) and message in result.stderr


def test_a_missing_mpi_library_is_told_in_short():
    pytest.importorskip("mpi4py")
    variables = MPICH | {"MPI4PY_LIBMPI": "libmpi-absent.so"}
    script = "from singa import trainer, zoo; trainer.evaluate(zoo.mlp(), list)"
    result = subprocess.run([sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True)
    assert result.stderr.endswith("needs an MPI library (cannot load MPI library). Run: pip install mpich\n")
