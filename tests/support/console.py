"""A console in a thread of the test's own, a browser for it, and an account that has done some of everything."""

import asyncio
import contextlib
import os
import shutil
import threading
import time

import httpx
import pytest

from pinfold.audit.log import AuditLog
from pinfold.base.redaction import Redactor
from pinfold.crews.board import Board
from pinfold.crews.records import NewTask
from pinfold.jobs.worker import Worker
from pinfold.service import http as service_http
from pinfold.service.leases import Leases
from pinfold.service.listener import listening
from pinfold.service.routes import Routes
from pinfold.web import server
from pinfold.web.admission import Admission
from pinfold.web.api import ConsoleApi
from pinfold.web.app import Console
from pinfold_dod import files
from pinfold_dod.findings import Finding
from pinfold_sandbox.service_client import Connection, view_of_files
from support import jobs

TOKEN = "dummy-token-for-tests"
QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
)


@contextlib.contextmanager
def serving(workspace):
    """Yields a client that has the token. Its `link` is what `pinfold web` would print."""
    api = ConsoleApi(str(workspace))
    running = server.server_for(Console(api, Admission(TOKEN)))
    with contextlib.closing(api.trail), server.listen("127.0.0.1", 0) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        headers = {"Authorization": f"Bearer {TOKEN}"}
        with httpx.Client(base_url=origin, headers=headers, timeout=30, verify=False, trust_env=False) as client:
            client.origin, client.link = origin, f"{origin}/#token={TOKEN}"
            try:
                yield client
            finally:
                running.should_exit = running.force_exit = True
                thread.join()


@pytest.fixture
def console(workspace, monkeypatch):
    monkeypatch.setenv("PINFOLD_DOD", str(workspace.parent / "dod"))
    with serving(workspace) as client:
        yield client


class _NoFaults:
    faults = staticmethod(list)


@pytest.fixture
def service(tmp_path_factory, monkeypatch):
    """The service's routes on a socket, with a worker that takes nothing."""
    path, loop = str(tmp_path_factory.mktemp("s") / "s"), asyncio.new_event_loop()
    with listening(path) as listener:
        task = loop.create_task(service_http.serve(listener, Routes(Leases(), _NoFaults(), Worker(1), list).handle))
        thread = threading.Thread(target=loop.run_until_complete, args=(asyncio.wait([task]),))
        thread.start()
        monkeypatch.setenv("PINFOLD_SERVICE", path)
        transport = httpx.HTTPTransport(uds=path, verify=False)
        with httpx.Client(transport=transport, base_url="http://pinfold", timeout=30) as client:
            yield client
        loop.call_soon_threadsafe(task.cancel)
        thread.join()
        loop.close()


@contextlib.contextmanager
def leased(workspace, session):
    """A session that the service knows of."""
    with contextlib.closing(Connection(os.environ["PINFOLD_SERVICE"], 30)) as connection:
        lease = {"session": session, "workspace": str(workspace), "limits": {}, "view": view_of_files()}
        connection.request("POST", "/v1/leases", lease)
        yield


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


def work():
    """In a thread, since Playwright keeps an event loop running in this one."""
    thread = threading.Thread(target=lambda: asyncio.run(jobs.work()))
    thread.start()
    thread.join()


def record(*records):
    with contextlib.closing(AuditLog(Redactor())) as log:
        for kind, fields in records:
            log.append(kind, fields)


def decision(call, verdict="allow", tool="shell.exec", session="aaaaaaaaaaaa", **more):
    fields = {"session": session, "call": str(call), "tool": tool, "arguments": {"command": f"echo {call}"}}
    return "decision", {**fields, "verdict": verdict, "rule": "r", "runs": verdict == "allow", **more}


def export_finding(summary):
    """As the sentinel and the warden would, under $PINFOLD_DOD."""
    now, cgroup = time.time(), "/sys/fs/cgroup/pinfold.slice/pinfold-5c1f09ab77e2-x1"
    responses = [{"action": "freeze", "ok": True}]
    about = ("f-1", now, "canary-read", "critical", summary, cgroup, 7, "5c1f09ab77e2", 2, now)
    finding = Finding(*about, "", False, {"kind": "open"}, "0" * 64, responses)
    hold = {"cgroup": cgroup, "cgroup_id": 7, "frozen": True, "isolated": False, "killed": False}
    counters = {"events": 48211, "lost": 0, "findings": 1}
    exports = {
        "findings.jsonl": finding.record(),
        "health.json": {"time": now, "status": "ok", "mode": "enforce", "baseline": "learnt", "counters": counters},
        "held.json": {"held": [{**hold, "finding": "f-1", "until": now + 600}]},
    }
    os.makedirs(folder := f"{os.environ['PINFOLD_DOD']}/export", exist_ok=True)
    for name, content in exports.items():
        with open(f"{folder}/{name}", "wb") as file:
            file.write(files.line(content))


def populate(workspace, text="plain"):
    """`text` goes wherever a model or a file has a say. Returns the ids of the agent's job and of a parked one."""
    (workspace / "notes.txt").write_text("old\n")
    write = {"tool": "fs.write", "arguments": {"path": "notes.txt", "content": f"{text}\n"}}
    model = jobs.script(workspace, write, text)
    agent = jobs.submit(workspace, jobs.ASK_TOUCH, prompt=text, provider="scripted", model=model, staged=True)
    parked = jobs.submit(workspace, jobs.ASK_TOUCH, command=["touch", "made", text])
    work()
    with Board(workspace, "review") as board:
        board.add(NewTask(text))
        board.finish(board.claim("reader", [""]), text)
    export_finding(text)
    return agent, parked
