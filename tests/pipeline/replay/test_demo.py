"""`demo` and `up`, each with a new local stack."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from claimwatch.infra.local_stack.leases import get_running_servers


def start_command(home, *arguments, **options):
    command = [sys.executable, "-P", "-m", "claimwatch", *arguments]
    return subprocess.Popen(command, env=os.environ | {"CLAIMWATCH_HOME": str(home)}, text=True, **options)


def run_json(home, *arguments):
    output, _ = start_command(home, *arguments, "--format", "json", stdout=subprocess.PIPE).communicate()
    return [json.loads(line) for line in output.splitlines()]


def list_live_processes(processes):
    return [process for process in processes if process.is_running() and process.status() != "zombie"]


def test_demo_shows_a_changing_verdict_keeps_its_data_and_stops_the_servers(tmp_path):
    (tmp_path / "models.py").write_text("raise SystemExit('the wrong models')")
    home = tmp_path / "home"
    demo = start_command(home, "demo", stdout=subprocess.PIPE, cwd=tmp_path)
    output, _ = demo.communicate()
    assert demo.returncode == 0
    assert "synthetic" in output
    assert get_running_servers(home) == {}
    history_rows = [line.split() for line in output.partition("moved most")[2].splitlines() if line[:2].isdigit()]
    assert len({row[2] for row in history_rows}) > 1

    assert {row["source"] for row in run_json(home, "sql", "select * from verdict_changes")} == {"demo"}
    (status,) = run_json(home, "status")
    assert (status["claims"], status["lag"]) == (12, 0)


def test_workers_and_servers_exit_when_the_command_is_killed(tmp_path):
    up = start_command(tmp_path, "up", stderr=subprocess.PIPE)
    assert any("Ready" in line for line in up.stderr)
    workers = [child for child in psutil.Process(up.pid).children() if "--child" in child.cmdline()]
    server_pids = [int(Path(tmp_path, name, "run", "pid").read_text()) for name in ("kafka", "postgres")]
    processes = workers + [psutil.Process(pid) for pid in server_pids]
    up.kill()
    up.wait()
    deadline = time.monotonic() + 60
    while (processes := list_live_processes(processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert (len(workers), processes) == (2, [])
