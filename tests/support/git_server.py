"""Real git repositories, served on loopback by `git http-backend`."""

import base64
import http.server
import os
import subprocess
import threading
from pathlib import Path


class GitServer:
    """With `credentials` ("user:password"), it answers only those who send them.

    with GitServer(tmp_path / "git") as git:
        commit = git.commit({"train.py": "print(1)"})
        ... git.url() ...
    """

    def __init__(self, directory, credentials=""):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True)
        self.credentials = credentials
        self.seen_credentials = []
        # Clear it to make requests hang.
        self.answering = threading.Event()
        self.answering.set()
        self.requested = threading.Event()
        self.redirect_to = ""
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.git = self
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def url(self, repository="code", credentials=""):
        return f"http://{credentials and credentials + '@'}{self.address}/{repository}"

    def commit(self, files=None, repository="code"):
        """Write the files, commit the working tree (at first to `main`) and return the commit."""
        tree = self.directory / repository
        if not (tree / ".git").exists():
            tree.mkdir(exist_ok=True)
            self.git("init", "--initial-branch=main", repository=repository)
        for name, text in (files or {}).items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_text(text)
        self.git("add", "--all", repository=repository)
        self.git("commit", "--allow-empty", "--message=Change", repository=repository)
        return self.git("rev-parse", "HEAD", repository=repository)

    def git(self, *arguments, repository="code"):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return subprocess.run(
            ["git", *identity, *arguments],
            cwd=self.directory / repository,
            env=self.environment(),
            check=True,
            capture_output=True,
            text=True,
        ).stdout.strip()

    def environment(self):
        return {"PATH": os.environ["PATH"], "HOME": str(self.directory), "GIT_CONFIG_NOSYSTEM": "1"}

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        git = self.server.git
        git.requested.set()
        if not git.answering.is_set():
            git.answering.wait()
            return
        sent = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if sent:
            git.seen_credentials.append(sent.decode())
        if git.redirect_to:
            self._reply(302, [("Location", f"http://{git.redirect_to}{self.path}")])
        elif git.credentials and sent.decode() != git.credentials:
            self._reply(401, [("WWW-Authenticate", 'Basic realm="git"')])
        else:
            self._run_backend(git)

    do_POST = do_GET

    def _run_backend(self, git):
        path, _, query = self.path.partition("?")
        cgi = {
            "GIT_PROJECT_ROOT": str(git.directory),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(
            ["git", "http-backend"],
            input=self.rfile.read(int(self.headers.get("Content-Length", 0))),
            env=git.environment() | cgi,
            capture_output=True,
        ).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        self._reply(int(headers.pop("Status", "200")[:3]), headers.items(), body)

    def _reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
