"""Real curl, git, pip, npm and Node inside a session, against TLS origins that the tests start."""

import base64
import os
import socket
import subprocess

import pytest

from support.agent_clis import NEW_NODE
from support.governed import SECRET, records, session, sh, unconfined
from support.model_server import ModelServer
from support.origins import Origin, OriginCA
from support.sites import behind_login, git_backend, package_routes

pytestmark = pytest.mark.exhaustive

NAME = "origin.test"
FETCH = "node --no-warnings -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' {url}/hello"
# Each prints hello last.
CLIENTS = {
    "curl": "curl -fsS {url}/hello",
    "git": "git clone -q {url}/project.git copy && cat copy/greeting",
    "pip": "python -m pip install -q --retries 0 --disable-pip-version-check -t lib -i {url}/simple greeting"
    " && python lib/greeting.py",
    "npm": "npm install --prefix . --no-audit --no-fund --no-update-notifier --fetch-retries 0"
    " --registry {url}/npm greeting && node node_modules/greeting",
    "node": FETCH,
    "old node": FETCH,
}


@pytest.fixture
def origin(tmp_path, monkeypatch):
    def resolve(host, *more, real=socket.getaddrinfo, **options):
        assert host in (NAME, "127.0.0.1"), "the tests look up no other name"
        return real("127.0.0.1", *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    authority = OriginCA(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
    unconfined(
        tmp_path,
        "git init -qb main seed && cd seed && echo hello > greeting && git add . && git commit -qm first"
        " && git clone -q --bare . ../project.git",
    )
    routes = package_routes() | {"/hello": b"hello"}
    with Origin(routes, authority.context(NAME, "127.0.0.1"), git_backend(tmp_path)) as origin:
        yield origin


@pytest.fixture
def client(request, monkeypatch, missing):
    """The command line of the client that the test names."""
    if request.param == "node":
        if NEW_NODE.exists():
            monkeypatch.setenv("PATH", f"{NEW_NODE}:{os.environ['PATH']}")
        if "--use-env-proxy" not in subprocess.run("node --help", shell=True, capture_output=True, text=True).stdout:
            missing("this Node ignores NODE_USE_ENV_PROXY; see what scripts/setup --tests says")
    return CLIENTS[request.param]


def grant(origin, host, credential=None):
    policy = f'[net]\nallow = ["{host}:{origin.port}", "127.0.0.1:{origin.port}"]\n'
    if credential is not None:
        policy += f'[[credential]]\nsecret = "token"\nhost = "{host}:{origin.port}"\nenv = "TOKEN"\n{credential}\n'
    return policy


def routes_taken():
    return {record["arguments"]["via"] for record in records("decision") if record["tool"] == "net.connect"}


@pytest.mark.parametrize("client", CLIENTS, indirect=True)
@pytest.mark.parametrize(
    ("host", "via", "credential"),
    [(NAME, "connect", None), ("127.0.0.1", "forward", None), (NAME, "connect", "")],
    ids=["tunnel", "forwarded", "credential"],
)
async def test_a_real_client_works_when_granted(client, host, via, credential, origin, workspace, cli):
    if credential is not None:
        cli("secret", "set", "token", input=SECRET, check=True)
    async with session(workspace, grant(origin, host, credential)) as governed:
        result = await sh(governed, client.format(url=f"https://{host}:{origin.port}"))
    assert result.ok and result.output.split()[-1] == "hello", result.output
    assert routes_taken() == {via}
    sent = {request.headers["Authorization"] for request in origin.requests}
    assert sent == {None if credential is None else f"Bearer {SECRET}"}


@pytest.mark.parametrize("client", CLIENTS, indirect=True)
async def test_a_refused_client_is_told_the_host_and_the_rule(client, origin, workspace):
    async with session(workspace, '[net]\ndeny = ["*.test"]') as governed:
        result = await sh(governed, client.format(url=f"https://{NAME}:{origin.port}"))
    assert not result.ok and not origin.connections
    assert [line for line in result.output.splitlines() if f"{NAME}:{origin.port}" in line and "*.test" in line]


@pytest.mark.parametrize(("host", "rule"), [(NAME, "no rule grants"), ("127.0.0.1", "loopback")])
async def test_with_no_grant_the_result_names_the_host_and_the_built_in_rule(host, rule, origin, workspace):
    async with session(workspace) as governed:
        # Without the proxy, a loopback port that is not granted is simply the sandbox's own.
        result = await sh(governed, f"curl -fsS --noproxy '' https://{host}:{origin.port}/hello")
    assert not result.ok and not origin.connections
    assert f"{host}:{origin.port}" in result.output and rule in result.output, result.output


@pytest.mark.parametrize("host", [NAME, "127.0.0.1"])
@pytest.mark.parametrize(
    ("credential", "authorization"),
    [("", f"Bearer {SECRET}"), ('username = "dev"', f"Basic {base64.b64encode(f'dev:{SECRET}'.encode()).decode()}")],
    ids=["bearer", "basic"],
)
async def test_git_pushes_with_no_token_inside(host, credential, authorization, origin, workspace, tmp_path, cli):
    cli("secret", "set", "token", input=SECRET, check=True)
    url = f"https://{host}:{origin.port}/project.git"
    origin.fallback = behind_login(authorization, origin.fallback)
    unconfined(workspace, f"git clone -q {tmp_path}/project.git . && git remote set-url origin {url}")
    (workspace / "large").write_bytes(os.urandom(2 << 20))  # past git's buffer, so it is sent in chunks
    async with session(workspace, grant(origin, host)) as governed:
        assert not (await sh(governed, "git add . && git commit -qm second && git push")).ok
    async with session(workspace, grant(origin, host, credential)) as governed:
        for command in ("git push", "git switch -c topic && git push -u origin topic", f"git clone {url} /tmp/copy"):
            result = await sh(governed, command)
            assert result.ok, result.output
    pushed = unconfined(tmp_path / "project.git", "git rev-parse main topic")
    assert pushed == unconfined(workspace, "git rev-parse HEAD HEAD")


async def test_web_fetch_verifies_the_origin(origin, workspace, monkeypatch):
    async def fetch():
        async with session(workspace, grant(origin, NAME)) as governed:
            return await governed.call("web.fetch", url=f"https://{NAME}:{origin.port}/hello")

    assert (await fetch()).output == "hello"
    monkeypatch.delenv("SSL_CERT_FILE")
    assert "certificate" in (await fetch()).output and len(origin.requests) == 1


def test_an_agent_uses_a_secret_that_appears_nowhere(origin, workspace, home, cli):
    cli("secret", "set", "token", input=SECRET, check=True)
    origin.routes["/echo"] = lambda request: request.reply(request.headers["Authorization"].encode())
    (home / "grants.toml").write_text(grant(origin, "127.0.0.1", ""))
    # Files are written inside, where no redaction of the call's result could hide a leak.
    snoop = (
        f'curl -fsS -H "Authorization: Bearer $TOKEN" {origin.url}/echo | tee echoed; env > variables; '
        "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/[0-9]*/mountinfo > processes; "
        "find /pinfold /etc /tmp /run /dev/shm -type f ! -name files -exec cat {} + > files; true"
    )
    steps = [("shell.exec", {"command": snoop}), ("web.fetch", {"url": f"{origin.url}/echo"}), "Done."]
    with ModelServer(steps) as model:
        done = cli("exec", "--policy", home / "grants.toml", "--provider", "openai", "--base-url", model.url, "Go.")
    assert done.returncode == 0, done.stderr
    assert origin.requests[0].headers["Authorization"] == f"Bearer {SECRET}"
    assert (workspace / "echoed").read_text().startswith("Bearer ")
    assert "TOKEN=pinfold-placeholder-token" in (workspace / "variables").read_text()
    assert b"pinfold-placeholder-token" in (workspace / "processes").read_bytes()
    assert b"BEGIN CERTIFICATE" in (workspace / "files").read_bytes()
    assert len(model.requests[-1].results) == 2
    assert SECRET not in repr((done, [request.text for request in model.requests], records()))
    assert not [file for file in home.parent.rglob("*") if file.is_file() and SECRET.encode() in file.read_bytes()]
