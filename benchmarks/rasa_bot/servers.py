"""Subprocesses of `dualft serve` and of Rasa, on free loopback ports."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.serving.server_utils import STARTUP_TIMEOUT_SECONDS, wait_until

HOST = "127.0.0.1"
REQUEST_TIMEOUT_SECONDS = 120
RASA_ENVIRONMENT = {"RASA_TELEMETRY_ENABLED": "false", "TF_CPP_MIN_LOG_LEVEL": "2", "PYTHONPATH": ""}


def find_free_port():
    with socket.create_server((HOST, 0)) as server_socket:
        return server_socket.getsockname()[1]


def is_server_ready(process, client):
    if process.poll() is not None:
        raise RuntimeError(f"{process.args} exited with status {process.returncode}")
    try:
        return client.get("/").is_success
    except httpx.TransportError:
        return False


@contextmanager
def start_server(command, working_directory, environment):
    """Run `command` with a free `--port`, and yield a client once it responds. Its output goes to standard error."""
    port = find_free_port()
    arguments = [*map(str, command), f"--port={port}"]
    with (
        httpx.Client(base_url=f"http://{HOST}:{port}", timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False) as client,
        subprocess.Popen(arguments, cwd=working_directory, env=os.environ | environment, stdout=sys.stderr) as process,
    ):
        try:
            wait_until(lambda: is_server_ready(process, client), STARTUP_TIMEOUT_SECONDS)
            yield client
        finally:
            process.terminate()


def start_dualft_server(model_directory, checkout_directory=None, environment=None):
    """Serve a model, with the code in `checkout_directory` if it is set."""
    command = [sys.executable, "-m", "dualft", "serve", Path(model_directory).resolve()]
    return start_server(command, checkout_directory, environment or {})


@contextmanager
def start_rasa_server(rasa_executable, model_path, *flags, environment=None):
    """Serve a Rasa model from an empty directory, so that Rasa neither reads nor writes files in the current one."""
    command = [rasa_executable, "run", "--enable-api", "--interface", HOST, "--model", model_path.resolve(), *flags]
    with (
        tempfile.TemporaryDirectory() as directory,
        start_server(command, directory, RASA_ENVIRONMENT | (environment or {})) as client,
    ):
        yield client


def train_rasa_model(rasa_executable, arguments, working_directory, model_path):
    """Run `rasa train ARGUMENTS`, which writes `model_path`, a .tar.gz file."""
    output_flags = ["--out", model_path.resolve().parent, "--fixed-model-name", model_path.name.removesuffix(".tar.gz")]
    command = [rasa_executable, "train", *map(str, [*arguments, *output_flags])]
    subprocess.run(command, check=True, cwd=working_directory, env=os.environ | RASA_ENVIRONMENT, stdout=sys.stderr)
