import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import galerkin as gk
from tests.systems import P

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def assert_nothing_partial(study):
    """Whatever can be seen is whole and right, and a record of success has its solution."""
    study.assert_solved(path.stem for path in study.out.glob("*.npy"))
    for path in study.out.glob("*.json"):
        assert json.loads(path.read_text())["status"] != "solved" or path.with_suffix(".npy").exists()
    if (study.out / "summary.csv").exists():
        study.assert_solved(name for name, status in study.statuses().items() if status == "solved")
    assert all(
        path.suffix in (".npy", ".json") or path.stem in ("summary", ".galerkin")
        for path in study.out.iterdir()
    )


def assert_a_rerun_finishes(study):
    finished = {
        path.stem for path in study.out.glob("*.json") if json.loads(path.read_text())["status"] == "solved"
    }
    result = gk.run_batch(study.path, study.out)
    assert result.ok and {outcome.name for outcome in result.outcomes if outcome.kept} == finished
    study.assert_solved()
    assert set(study.statuses().values()) == {"solved"}
    assert not list((study.out / ".galerkin").glob("run-*"))


def test_kills_at_random_moments(study):
    random = np.random.default_rng(4)
    for i in range(120):
        study.add(f"j{i}", f=random.standard_normal((36, random.integers(1, 200))), matrix=f"K{i % 70}.npz")
    study.hook('if event in ("os.rename", "open") and "run-" in str(args[0]): time.sleep(0.004)')
    for whole_group in (True, False, True, False):
        goal = len(list(study.out.glob("*.npy"))) + random.integers(1, 15)
        with study.start(start_new_session=True) as process:
            wait_for(
                lambda goal=goal: len(list(study.out.glob("*.npy"))) >= goal or process.poll() is not None
            )
            time.sleep(random.uniform(0, 0.01))
            if process.poll() is None:
                (os.killpg if whole_group else os.kill)(process.pid, signal.SIGKILL)
            process.communicate(
                timeout=60
            )  # returns only when the workers, which share its stderr, have ended
        assert_nothing_partial(study)
    assert_a_rerun_finishes(study)


@pytest.mark.parametrize("target", ["outdated/a.npy", "out/a.npy", "out/a.json"])
def test_a_kill_between_renames_never_leaves_an_old_solution_under_a_new_record(study, target):
    study.add("a")
    gk.run_batch(study.path, study.out)
    np.save(study.folder / "f0.npy", 3 * np.load(study.folder / "f0.npy"))
    study.hook(
        f'if event == "os.rename" and args[1].endswith({target!r}): os.kill(os.getpid(), signal.SIGKILL)'
    )
    assert study.run().returncode == -signal.SIGKILL
    assert not (study.out / "a.json").exists() and not (study.out / "summary.csv").exists()
    study.exact["a"] *= 3
    assert_a_rerun_finishes(study)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_cleanly_in_the_middle_of_a_long_job(study, number):
    study.add("quick", P(7))
    study.add("slow")
    study.hook('if event == "open" and str(args[0]).endswith("f1.npy"): time.sleep(600)')
    with study.start(
        "--workers", 2, start_new_session=True, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        try:
            wait_for((study.out / "quick.json").exists)
            workers = psutil.Process(process.pid).children()
        finally:
            os.killpg(process.pid, number)
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (128 + number, "") and "Run the same command again" in output
    assert not any(worker.is_running() for worker in workers)
    assert study.statuses() == {"quick": "solved", "slow": "pending"}
    assert_a_rerun_finishes(study)


def test_ctrl_c_reaches_a_python_caller_once_the_summary_is_written(study):
    study.add("a")
    study.hook(
        'if event == "open" and str(args[0]).endswith("f0.npy"): os.kill(os.getppid(), 2); time.sleep(600)'
    )
    script = "import galerkin, signal; signal.signal(2, signal.default_int_handler)"
    script += "; galerkin.run_batch('jobs.csv', 'out')"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=study.folder, env=study.environment, capture_output=True
    )
    assert done.stderr.endswith(b"KeyboardInterrupt\n") and study.statuses() == {"a": "pending"}


def test_a_dying_worker_fails_only_its_job(study):
    for i in range(8):
        study.add(f"j{i}", matrix="shared.npz" if i < 4 else None)
    study.hook(
        'if event == "open" and str(args[0]).endswith("f2.npy"): os.kill(os.getpid(), signal.SIGKILL)\n'
        'if event == "open" and str(args[0]).endswith("K5.npz"): os.write(1, b"noise"); os._exit(3)'
    )
    assert study.run().returncode == 1
    failed = {name: row["message"] for name, row in study.summary().items() if row["status"] != "solved"}
    assert failed.keys() == {"j2", "j5"} and "signal 9" in failed["j2"] and "status 3" in failed["j5"]
    assert_nothing_partial(study)
    assert_a_rerun_finishes(study)


def test_a_job_that_lacks_memory_beside_others_gets_a_turn_alone(study):
    study.add("a")
    study.add("b")
    once = str(study.folder / "once")
    study.hook(
        f'if event == "open" and str(args[0]).endswith("f1.npy") and not os.path.exists({once!r}):\n'
        f"    os.mkdir({once!r}); raise MemoryError"
    )
    assert study.run("--workers", 2).returncode == 0 and os.path.exists(once)
    study.assert_solved()


def test_a_quota_fails_the_jobs_that_exceed_it(study):
    import resource

    study.add("small")
    study.add("large", f=np.ones((36, 200)))
    study.add("streamed", f=np.ones((36, 900)))
    done = study.run(
        "--memory", 0.002, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
    )
    assert (done.returncode, done.stderr) == (1, "")
    assert study.statuses() == {"small": "solved", "large": "failed", "streamed": "failed"}
    assert all("not written" in study.summary()[name]["message"] for name in ("large", "streamed"))
    assert_nothing_partial(study)
    assert_a_rerun_finishes(study)


@pytest.mark.parametrize("kilobytes", [4, 100])
def test_a_disk_that_really_fills(study, kilobytes):
    """The disk is a small tmpfs that only the command sees. What it held is copied out afterwards."""
    for i in range(12):
        study.add(f"j{i}", f=np.ones((36, 10 + 10 * i)))
    study.out.mkdir()
    mount = f'mount -t tmpfs -o size={kilobytes}k tmpfs "$0"'
    alone = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*alone, mount, study.out], capture_output=True).returncode
    ):
        pytest.skip("no private file system can be mounted")
    done = study.run(
        prefix=[*alone, f'{mount} && "$@"; status=$?; cp -a "$0" "$0.copy"; exit $status', study.out]
    )
    assert (done.returncode, done.stderr) == (1, "") and "No space left" in done.stdout
    study.out = study.out.with_suffix(".copy")
    assert len(list(study.out.glob("*.npy"))) < 12
    assert_nothing_partial(study)
    assert_a_rerun_finishes(study)


def test_a_second_run_waits_for_the_first_and_repeats_nothing(study):
    for i in range(4):
        study.add(f"j{i}")
    go = str(study.folder / "go")
    study.hook(
        f'while event == "open" and str(args[0]).endswith("f3.npy") and not os.path.exists({go!r}): time.sleep(0.01)'
    )
    with study.start("--json", "--workers", 1) as first:
        try:
            wait_for(lambda: list(study.out.glob(".galerkin/run-*.lock")))
            second = study.start("--json", "--shard", "0/2")
            assert "Waiting for another run" in second.stderr.readline()
        finally:
            os.mkdir(go)
        results = [json.loads(process.communicate(timeout=120)[0]) for process in (first, second)]
    assert [[job["kept"] for job in result["jobs"]] for result in results] == [[False] * 4, [True] * 2]
    assert_a_rerun_finishes(study)


def test_shards_share_a_folder_and_end_with_one_summary(study):
    for i in range(7):
        study.add(f"j{i}", f=np.ones(5 if i == 0 else 36))
    first = gk.run_batch(study.path, study.out, shard=(0, 3), workers=1)
    assert [outcome.name for outcome in first.outcomes] == ["j0", "j3", "j6"] and not first.ok
    assert list(study.statuses().values()).count("pending") == 4
    # Each waits for the other to be at work, so they must be allowed in together.
    marks = [str(study.folder / f"f{i}.npy.seen") for i in (1, 2)]
    study.hook(
        f'if event == "open" and str(args[0]) + ".seen" in {marks}:\n'
        '    os.makedirs(args[0] + ".seen", exist_ok=True); end = time.time() + 100\n'
        f"    while not all(map(os.path.exists, {marks})): time.sleep(0.01); assert time.time() < end"
    )
    for process in [study.start("--shard", f"{i}/3", "--workers", 1) for i in (1, 2)]:
        assert process.communicate(timeout=120)[1] == "" and process.returncode == 0
    assert study.statuses() == {"j0": "failed"} | {f"j{i}": "solved" for i in range(1, 7)}
    study.assert_solved()
    assert gk.run_batch(study.path, study.out, shard="11/12").outcomes == ()
