"""A mock Hub on loopback, for the real client: repositories with a visibility, branches and commits."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

import huggingface_hub
import pytest
from huggingface_hub import constants

REPO_ID = "me/bot"
TOKEN = "hf_secret"
_REPOSITORY_PATH = re.compile(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/([^/]+)(?:/(.*))?)?")


@dataclass
class Repository:
    """`commits` maps a commit id to its files by path, and `branches` maps a branch name to a commit id."""

    private: bool
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)

    def commit(self, files, branch="main"):
        commit_id = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit_id] = files
        self.branches[branch] = commit_id
        return commit_id

    def get_files(self, branch="main"):
        return self.commits[self.branches[branch]]


class MockHub(ThreadingHTTPServer):
    """`failures` maps a file name to the HTTP status that its download gets."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _HubRequestHandler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.failures = {}

    def create_repository(self, repo_id, private, files=None):
        repository = Repository(private)
        repository.commit(files or {})
        self.repositories[repo_id] = repository
        return repository


class _HubRequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def send_content(self, content, status=200, **headers):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def handle_request(self):
        """Authorize the request, and route it by its path."""
        path = urlparse(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_authorized = self.headers["Authorization"] == f"Bearer {TOKEN}"
        if path == "/api/validate-yaml":
            return self.send_content({})
        if self.command == "POST" and not is_authorized:
            return self.send_content({}, 401)
        if path == "/api/repos/create":
            return self.create_repository(json.loads(body))
        repo_id, action, revision, file_name = _REPOSITORY_PATH.fullmatch(path).groups()
        repository = self.server.repositories.get(repo_id)
        if repository is None or (repository.private and not is_authorized):
            return self.send_content({}, 401, X_Error_Code="RepoNotFound")
        return self.handle_repository_action(repo_id, action, unquote(revision or "main"), file_name, body)

    def handle_repository_action(self, repo_id, action, revision, file_name, body):
        repository = self.server.repositories[repo_id]
        if action == "branch":
            status = 409 if revision in repository.branches else 200
            repository.branches.setdefault(revision, repository.branches["main"])
            return self.send_content({}, status)
        commit_id = repository.branches.get(revision, revision)
        if commit_id not in repository.commits:
            return self.send_content({}, 404, X_Error_Code="RevisionNotFound")
        files = repository.commits[commit_id]
        if action == "preupload":
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            return self.send_content(
                {"files": [{"path": entry["path"], **mode} for entry in json.loads(body)["files"]]}
            )
        if action == "commit":
            commit_id = repository.commit(_apply_operations(files, body), revision)
            url = f"{self.server.endpoint}/{repo_id}/commit/{commit_id}"
            return self.send_content({"commitUrl": url, "commitOid": commit_id})
        if action == "tree" and not file_name:
            entries = [{"type": "file", "path": name, "size": len(files[name]), "oid": commit_id} for name in files]
            return self.send_content(entries)
        if action in ("tree", "resolve"):
            return self.send_file(unquote(file_name), files, commit_id)
        siblings = [{"rfilename": name} for name in files]
        return self.send_content({"id": repo_id, "sha": commit_id, "private": repository.private, "siblings": siblings})

    do_GET = handle_request
    do_HEAD = handle_request
    do_POST = handle_request

    def create_repository(self, request):
        repo_id = f"{request['organization'] or 'me'}/{request['name']}"
        status = 409 if repo_id in self.server.repositories else 200
        if status == 200:
            private = request.get("visibility") == "private" or request.get("private", False)
            self.server.create_repository(repo_id, private)
        self.send_content({"url": f"{self.server.endpoint}/{repo_id}"}, status)

    def send_file(self, name, files, commit_id):
        if name in self.server.failures:
            self.send_content({}, self.server.failures[name])
        elif name in files:
            self.send_content(files[name], ETag=hashlib.sha1(files[name]).hexdigest(), X_Repo_Commit=commit_id)
        else:
            self.send_content({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit_id)


def _apply_operations(files, body):
    files = dict(files)
    for operation in map(json.loads, body.splitlines()):
        if operation["key"] == "file":
            files[operation["value"]["path"]] = base64.b64decode(operation["value"]["content"])
        elif operation["key"] == "deletedFile":
            del files[operation["value"]["path"]]
    return files


@pytest.fixture
def hub(monkeypatch, tmp_path_factory):
    """Point the client at a new Hub, with an empty cache and no delay between retries."""
    with MockHub() as server:

        def check_host(request):
            assert str(request.url).startswith(server.endpoint)

        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setattr(constants, "ENDPOINT", server.endpoint)
        url_template = server.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.setattr(huggingface_hub.model_info.__self__, "endpoint", server.endpoint)
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        hooks = huggingface_hub.get_session().event_hooks
        monkeypatch.setitem(hooks, "request", [check_host, *hooks["request"]])
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
