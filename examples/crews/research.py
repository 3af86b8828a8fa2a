"""A researcher searches the web and saves its findings; a writer, with no network, cites them.

The web here is a server on this machine, which answers as SearXNG does and has two invented pages.
"""

import asyncio
import json
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from scaffold import new_workspace, options, real_model, shown

import pinfold

PAGES = {
    "/tides": ("Tides at Sample Bay", "The spring tide at Sample Bay rises 6.2 metres."),
    "/turbines": ("The Sample Bay turbines", "Four tidal turbines at Sample Bay supply 3,000 homes."),
}
# The first search taints the researcher. Without after_taint, every later request would need approval.
POLICY = """\
net.allow = [{{ match = "{host}", after_taint = true }}]
tool.allow = [{{ match = "web.search", after_taint = true }}]
"""


class Web(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.startswith("/search?"):
            site = f"http://{self.headers['Host']}"
            hits = [{"title": title, "url": site + path, "content": text[:20]} for path, (title, text) in PAGES.items()]
            kind, body = "application/json", json.dumps({"results": hits})
        elif self.path in PAGES:
            kind, body = "text/html", "<html><body><h1>{}</h1><p>{}</p></body></html>".format(*PAGES[self.path])
        else:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: Any) -> None:
        """Keep quiet."""


class Findings(BaseModel):
    pages: list[str] = Field(min_length=1, description="The slugs of the knowledge pages that you wrote.")
    sources: list[str] = Field(min_length=1, description="The URLs that you read.")


class Report(BaseModel):
    cited: list[str] = Field(min_length=1, description="The URLs that report.md cites.")


def scripted_researcher() -> pinfold.ScriptedProvider:
    urls: list[str] = []

    def fetch(messages: Any) -> Any:
        urls.extend(re.findall(r"http://\S+", messages[-1].text))
        return [("web.fetch", {"url": url}) for url in urls]

    def save(messages: Any) -> Any:
        calls = next(each.calls for each in reversed(messages) if hasattr(each, "calls"))
        read = {each.call_id: each.text.strip().splitlines()[-1] for each in messages[-len(calls) :]}
        notes = "\n".join(f"{read[call.id]} <{call.arguments['url']}>" for call in calls)
        return "knowledge", {"action": "write", "slug": "tidal", "description": "Tidal power", "content": notes}

    def finish(_: Any) -> Any:
        return "finish", {"result": {"pages": ["tidal"], "sources": urls}}

    return pinfold.ScriptedProvider([("web.search", {"query": "Sample Bay tidal power"}), fetch, save, finish])


def scripted_writer() -> pinfold.ScriptedProvider:
    facts: list[tuple[str, str]] = []

    def write(messages: Any) -> Any:
        facts.extend(re.findall(r"(.+) <(http://\S+)>", messages[-1].text))
        body = " ".join(f"{fact} [{n}]" for n, (fact, _) in enumerate(facts, 1))
        sources = "\n".join(f"[{n}]: {url}" for n, (_, url) in enumerate(facts, 1))
        return "fs.write", {"path": "report.md", "content": f"# Tidal power at Sample Bay\n\n{body}\n\n{sources}\n"}

    def finish(_: Any) -> Any:
        return "finish", {"result": {"cited": [url for _, url in facts]}}

    return pinfold.ScriptedProvider([("knowledge", {"action": "read", "slug": "tidal"}), write, finish])


async def research(workspace: Path, policy: Path, model: Any) -> int:
    researcher = pinfold.Agent(
        "researcher",
        "Search, read the pages that matter, and save each fact with its URL in the knowledge tool.",
        tools=["web", "knowledge"],
        result=Findings,
        provider=model or scripted_researcher(),
    )
    writer = pinfold.Agent(
        "writer",
        "Write only what the saved findings support, and cite the URL of each fact.",
        tools=["knowledge", "fs.write"],
        ceiling='net.default = "deny"\ntool.deny = ["knowledge.write", "knowledge.remove"]',
        result=Report,
        provider=model or scripted_writer(),
    )
    budget = pinfold.Budget(turns=60)
    async with pinfold.Crew(
        "research", [researcher, writer], workspace=workspace, policy=policy, budget=budget
    ) as crew:
        found = crew.add("researcher", "What is known of tidal power at Sample Bay?")
        crew.when_all([found], "writer", "Write report.md from the pages {{ find_result(researcher).pages }}.")
        run = await crew.run()
        if run.status != "finished":
            print(f"The crew {run.status}: {run.reason}")
            return 1
        read, (written,) = crew.results(found)[0]["sources"], crew.tasks("writer")

    report = (workspace / "report.md").read_text() if (workspace / "report.md").is_file() else ""
    print(shown(f"{report}\nThe writer had taken in: {'; '.join(written.taint)}"))
    unfounded = [url for url in written.result["cited"] if url not in read or url not in report]
    print(
        shown(f"Citations that do not hold: {unfounded}") if unfounded else "Every citation is of a page that was read."
    )
    return 1 if unfounded else 0


def main() -> int:
    model = real_model(options(__doc__).parse_args())
    workspace = new_workspace("research")
    with ThreadingHTTPServer(("127.0.0.1", 0), Web) as web:
        threading.Thread(target=web.serve_forever, args=(0.05,), daemon=True).start()
        host, policy = f"127.0.0.1:{web.server_port}", workspace.parent / "policy.toml"
        policy.write_text(POLICY.format(host=host))
        engine = f'version = 1\nengine = "searxng"\nurl = "http://{host}"\n'
        Path(os.environ["PINFOLD_HOME"], "search.toml").write_text(engine)
        try:
            return asyncio.run(research(workspace, policy, model))
        finally:
            web.shutdown()


if __name__ == "__main__":
    sys.exit(main())
