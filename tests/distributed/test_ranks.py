from pathlib import Path

import pytest

import autotape as at
from autotape._demo.training import train
from tests.oracle import assert_close
from tests.processes import python


@pytest.mark.parametrize("ranks", [None, 2, 3])
def test_the_collectives(ranks):
    job = python(Path(__file__).with_name("on_every_rank.py"), ranks=ranks)
    assert job.stderr == ""
    assert job.stdout.count("passed") == (ranks or 1)


def test_two_ranks_train_the_weights_that_one_does(tmp_path):
    program = (
        "import sys, autotape as at\n"
        "from autotape._demo.training import train\n"
        "at.io.save(f'{sys.argv[1]}/{at.distributed.rank()}', train('auto', print, epochs=2)[0])"
    )
    assert "on 2 ranks" in python("-c", program, tmp_path, ranks=2).stdout
    first, second = at.io.load(tmp_path / "0"), at.io.load(tmp_path / "1")
    assert_close(first, second, 0)
    assert_close(first, train("auto", print, epochs=2)[0], 1e-4)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("1 / (1 - at.distributed.rank()); at.distributed.barrier()", "ZeroDivisionError"),
        ("1 / (1 - at.distributed.rank()); time.sleep(999)", "ZeroDivisionError"),
        (
            "import autotape.distributed as d; 1 / (1 - int(os.environ['PMI_RANK'])); d.barrier()",
            "ZeroDivisionError",
        ),
        (
            "at.distributed.rank() and sys.exit(); at.distributed.barrier()",
            "rank 1 has reached the end of its program",
        ),
        (
            "import autotape.distributed as d; os.environ['PMI_RANK'] == '1' and sys.exit(3); "
            "d.barrier()",
            "rank 1 has reached the end of its program",
        ),
    ],
)
def test_a_rank_that_stops_ends_the_job(program, message):
    job = python("-c", f"import os, sys, time, autotape as at; {program}", ranks=2)
    assert job.returncode != 0
    assert message in job.stderr
    assert "timed out" not in job.stdout + job.stderr


@pytest.mark.parametrize(
    "program",
    [
        "import autotape.distributed",
        "import autotape.distributed; sys.modules['mpi4py'] = None",
        "import autotape.distributed; from mpi4py import MPI; MPI.Finalize()",
        "import autotape; subprocess.run([sys.executable, '-c', 'import autotape.distributed'])",
        "os.environ['PMI_RANK'] == '0' and __import__('autotape')",
    ],
)
def test_a_job_with_no_collective_ends_quietly(program):
    job = python("-c", f"import os, subprocess, sys; {program}", ranks=2)
    assert (job.returncode, job.stdout + job.stderr) == (0, "")


def test_one_rank_needs_no_mpi():
    program = (
        "import sys, autotape.distributed as d\n"
        "print(d.rank(), d.size(), d.all_reduce(2.0), 'mpi4py' in sys.modules)"
    )
    assert python("-c", program).stdout == "0 1 2.0 False\n"


def test_mistakes_are_named():
    with pytest.raises(at.AutotapeError, match="'sum' or 'mean'"):
        at.distributed.all_reduce(1.0, "max")
    with pytest.raises(at.AutotapeError, match="root must be a rank"):
        at.distributed.broadcast(1.0, root=1)
    with pytest.raises(at.AutotapeError, match="not str"):
        at.distributed.all_gather(["text"])
