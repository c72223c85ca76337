"""Launches two processes on loopback, with the accelerate configurations in recipes/."""

import os
import socket
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[1]
LAUNCH_TIMEOUT_SECONDS = 240


def _find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launch_distributed(*arguments, config="ddp", stdin=None, check=True, gpus=False):
    """Run `accelerate launch` and return its `CompletedProcess`. If `check`, assert that it succeeds."""
    command = [sys.executable, "-m", "accelerate.commands.launch", f"--main_process_port={_find_free_port()}"]
    command += [f"--config_file=recipes/accelerate/{config}.yaml", *map(str, arguments)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    if not gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    with subprocess.Popen(
        command,
        cwd=REPOSITORY_ROOT,
        env=environment,
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            stdout, stderr = process.communicate(stdin, timeout=LAUNCH_TIMEOUT_SECONDS)
        finally:
            # Not `kill`, as in `subprocess.run`, which would orphan the ranks.
            process.terminate()
    if check:
        assert process.returncode == 0, stderr
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)
