"""The console's server: whom it answers, and that its API is what its document says."""

import contextlib
import http.client
import os
import re
import signal
import stat
import subprocess
from pathlib import Path

import httpx
import jsonschema
import pytest

from pinfold.audit.query import Filter, select
from pinfold.base.errors import ConfigError
from pinfold.service import openapi
from pinfold.service.routes import ROUTES
from pinfold.web.server import names_for
from support import jobs
from support.console import TOKEN, leased, populate, serving, work
from support.console import console as console
from support.console import service as service

DOCUMENT = openapi.document("0")
PUBLIC = [each for each in ROUTES if each.needs != "socket"]


def test_no_route_answers_without_the_token(console):
    ways = [{"Authorization": ""}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": "Bearer é".encode()}]
    ways.append({"Authorization": "", "Cookie": f"token={TOKEN}"})
    for route in ROUTES:
        for headers in ways:
            answer = console.request(route.method, f"{route.path}?token={TOKEN}", headers=headers)
            assert answer.status_code == 401 and "token" in answer.json()["error"], route.path


def test_another_origin_or_host_is_refused_even_with_the_token(console):
    assert console.get("/v1/jobs", headers={"Origin": console.origin}).status_code == 200
    assert console.get("/v1/jobs", headers={"Host": "localhost:9000"}).status_code == 200  # through a tunnel
    for headers in (
        *({"Origin": each} for each in ("http://other.example", "http://127.0.0.1:1", "null", f"{console.origin}.x")),
        *({"Host": each} for each in ("other.example", "127.0.0.1.other.example", "localhost:1@other.example")),
        {"Sec-Fetch-Site": "same-site"},
    ):
        for method in ("GET", "POST", "OPTIONS"):
            answer = console.request(method, "/v1/jobs", headers=headers)
            assert answer.status_code == 403 and answer.json()["error"], headers
            assert "access-control-allow-origin" not in answer.headers
    assert console.get("/", headers={"Host": "other.example"}).status_code == 403


def test_a_huge_body_is_refused_whether_or_not_it_is_announced(console):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", console.base_url.port)) as connection:
        connection.request("POST", "/v1/jobs", headers={"Authorization": f"Bearer {TOKEN}", "Content-Length": 1 << 40})
        assert connection.getresponse().status == 413
    answer = console.post("/v1/jobs", content=(b" " * (1 << 20) for _ in range(5)))
    assert answer.status_code == 413 and "4 MiB" in answer.json()["error"]


def test_bad_json_and_bad_parameters_get_one_line_that_says_why(console):
    for body in (b"{", b"[]", b"\xff\xfe\xfd", b"[" * 100_000, b'{"reason": 1}'):
        for path in ("/v1/jobs", "/v1/policy/explain", "/v1/approvals/x/approve"):
            answer = console.post(path, content=body)
            assert answer.status_code == 400 and "\n" not in answer.json()["error"], (path, body[:20])
    for query in ("limit=0", "limit=x", "since=soon", "until=0001-01-01T00:00%2B09:00", "verdict=x", "cursor=1", "x=1"):
        assert console.get(f"/v1/audit?{query}").status_code == 400, query
    for path in ("/v1/history/x", "/v1/changes/..%2F..", "/v1/crews/x", "/static/..%2Fapp.py", "/v1/jobs/%00%ff"):
        assert console.get(path).status_code == 404, path


def test_every_answer_has_a_strict_policy_and_no_cookie(console):
    for answer in (console.get("/"), console.get("/v1/jobs"), console.get("/v1/jobs", headers={"Authorization": ""})):
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert not re.search(r"unsafe|https?:|data:|\*", policy)
        assert answer.headers["referrer-policy"] == "no-referrer" and "set-cookie" not in answer.headers


def test_a_browser_may_keep_only_files_whose_names_no_earlier_run_could_know(console, workspace):
    paths = re.findall(r'"(/static/.+?)"', console.get("/").text)
    assert paths and all("immutable" in console.get(each).headers["cache-control"] for each in paths)
    assert {console.get(each).headers["cache-control"] for each in ("/", "/v1/audit")} == {"no-store"}
    with serving(workspace) as later:
        assert later.get(paths[0]).status_code == 404


def test_an_approval_is_bound_to_the_request_that_was_shown(console, workspace):
    first, second = (jobs.submit(workspace, jobs.ASK_TOUCH, command=["touch", name]) for name in "ab")
    work()
    requests = {each["session"]: each for each in console.get("/v1/approvals").json()}
    path = f"/v1/approvals/{requests[first]['id']}/approve"
    assert console.post(path).status_code == 400
    assert console.post(path, json={"digest": requests[second]["digest"]}).status_code == 409
    assert jobs.state(first) == "parked"
    assert console.post(path, json={"digest": requests[first]["digest"]}).json()["state"] == "approved"
    assert console.post(path, json={"digest": requests[first]["digest"]}).status_code == 400
    assert (jobs.state(first), jobs.state(second)) == ("queued", "parked")
    assert [each["channel"] for each in select(Filter()) if each["type"] == "approval"] == ["web"]


@pytest.mark.parametrize(("front", "verdict"), [("console", "deny"), ("service", "ask")])
def test_a_job_from_the_console_has_the_web_profile(front, verdict, workspace, request):
    idle = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
    request.addfinalizer(idle.communicate)
    model = jobs.script(workspace, {"tool": "process.kill", "arguments": {"pid": idle.pid}}, "Done.")
    job = {"workspace": str(workspace), "prompt": "Go.", "provider": "scripted", "model": model, "on_ask": "deny"}
    assert request.getfixturevalue(front).post("/v1/jobs", json=job).status_code == 201
    work()
    (decision,) = (each for each in select(Filter()) if each["type"] == "decision")
    assert (decision["verdict"], decision["layer"] == "the web entry point") == (verdict, front == "console")


def test_without_a_service_only_its_own_routes_are_out_of_reach(console):
    assert console.get("/v1/overview").json()["service"] is False
    for route in ROUTES:
        status = console.request(route.method, route.path).status_code
        assert status in {"files": (200, 400, 404), "service": (503,), "socket": (403,)}[route.needs], route.path


def test_a_draft_rule_is_judged_beside_the_policy_and_not_kept(console, workspace):
    trial = {"workspace": str(workspace), "kind": "shell", "target": "ls && git push -f"}
    found = console.post("/v1/policy/explain", json={**trial, "draft": 'shell.deny = ["git push --force"]'}).json()
    assert (found["current"]["verdict"], found["draft"]["verdict"]) == ("allow", "deny")
    assert "draft" in found["draft"]["layer"] and "tmp" not in found["draft"]["layer"]
    wrong = console.post("/v1/policy/explain", json={**trial, "draft": "[shel]"})
    assert wrong.status_code == 400 and "shell" in wrong.json()["error"]
    assert console.post("/v1/policy/explain", json=trial).json()["current"]["verdict"] == "allow"
    assert not list(Path(os.environ["PINFOLD_HOME"], "drafts").iterdir())


def test_the_document_and_the_manual_have_exactly_the_routes_of_the_table():
    documented = {
        (method.upper(), path.replace("{id}", "ID"), int(min(operation["responses"]))): {
            each["name"] for each in operation["parameters"] if each["in"] == "query"
        }
        for path, methods in DOCUMENT["paths"].items()
        for method, operation in methods.items()
    }
    assert documented == {(each.method, each.path, each.status): {*each.parameters} for each in PUBLIC}
    manual = (Path(__file__).parents[2] / "docs/service.md").read_text()
    assert not [each.path for each in PUBLIC if not re.search(f"`{each.method} {each.path}[`?]", manual)]
    for schema in DOCUMENT["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize("front", ["console", pytest.param("service", marks=pytest.mark.exhaustive)])
def test_real_answers_have_the_shapes_in_the_document(front, console, workspace, request):
    agent, parked = populate(workspace)
    other = jobs.submit(workspace, jobs.ASK_TOUCH, command=["touch", "other"])
    work()
    socket_client = request.getfixturevalue("service")
    client, asked = console if front == "console" else socket_client, set()

    def check(value, part):
        schema = next(iter(part["content"].values()))["schema"]
        jsonschema.Draft202012Validator({**schema, "components": DOCUMENT["components"]}).validate(value)

    def ask(method, path, name="", body=None):
        operation = DOCUMENT["paths"][path][method.lower()]
        if body is not None:
            check(body, operation["requestBody"])
        answer = client.request(method, path.replace("{id}", name), json=body)
        assert str(answer.status_code) in operation["responses"], (path, answer.text)
        part = operation["responses"][str(answer.status_code)]
        assert answer.headers["content-type"].startswith(*part["content"])
        check(value := answer.text if path == "/metrics" else answer.json(), part)
        assert value or path == "/v1/wake", f"{path} has nothing to check"
        asked.add((method, path.replace("{id}", "ID")))
        return value

    with leased(workspace, "a" * 12):
        requests = {each["session"]: each for each in ask("GET", "/v1/approvals")}
        names = {"history": agent, "jobs": agent, "changes": agent, "crews": "1", "approvals": requests[parked]["id"]}
        for path, methods in DOCUMENT["paths"].items():
            if "get" in methods:
                ask("GET", path, names[path.split("/")[2]] if "{id}" in path else "")
        assert ask("POST", "/v1/sessions/{id}/stop", "a" * 12) == {"stopped": ["a" * 12]}
    for verb, each in (("approve", requests[parked]), ("deny", requests[other])):
        ask("POST", f"/v1/approvals/{{id}}/{verb}", each["id"], {"digest": each["digest"], "reason": "read it"})
    job = ask("POST", "/v1/jobs", body={"workspace": str(workspace), "command": ["true"]})
    for path in ("/v1/jobs/{id}/cancel", "/v1/jobs/{id}/retry", "/v1/wake", "/v1/sessions/stop"):
        ask("POST", path, job["id"])
    ask("POST", "/v1/audit/verification")
    ask("POST", "/v1/policy/explain", body={"workspace": str(workspace), "kind": "net", "target": "a.example:443"})
    check(client.get("/v1/jobs/none").json(), DOCUMENT["paths"]["/v1/jobs/{id}"]["get"]["responses"]["default"])
    assert asked == {(each.method, each.path) for each in PUBLIC}
    channels = {each["channel"] for each in select(Filter()) if each["type"] == "approval"}
    assert channels == {"web" if front == "console" else "service"}


def test_only_loopback_is_served_unless_a_name_is_allowed():
    assert names_for("::1", ())[0] == "[::1]"
    assert "box.example" in names_for("192.0.2.1", ["Box.example"])[1]
    for address, allowed in (("0.0.0.0", ()), ("::", ()), ("localhost", ()), ("127.0.0.1", ["http://box.example"])):
        with pytest.raises(ConfigError):
            names_for(address, allowed)


@pytest.mark.parametrize("on_socket", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_the_command_keeps_its_token_out_of_its_output_and_tidies_up(on_socket, workspace, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "s")
    words = ["pinfold", "web", *["--socket", path] * on_socket]
    with subprocess.Popen(words, cwd=workspace, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            file = Path(process.stdout.readline().strip())
            origin, _, token = file.read_text().strip().partition("/#token=")
            assert {stat.S_IMODE(os.stat(each).st_mode) for each in (file, *[path] * on_socket)} == {0o600}
            assert origin.startswith("http://localhost" if on_socket else "http://127.0.0.1:") and len(token) > 40
            with httpx.Client(transport=httpx.HTTPTransport(uds=path if on_socket else None, verify=False)) as client:
                assert client.get(f"{origin}/v1/overview", timeout=30).status_code == 401
                answer = client.get(f"{origin}/v1/overview", headers={"Authorization": f"Bearer {token}"}, timeout=30)
            assert answer.json()["workspace"] == str(workspace)
        finally:
            process.send_signal(signal.SIGTERM)
        said = "".join(process.communicate())
    assert process.returncode == 0 and token not in said and "Traceback" not in said
    assert not list(file.parent.iterdir()) and not os.path.exists(path)
