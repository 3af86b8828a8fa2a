"""How soon the console's audit page opens in Chromium, on a long log.  python benchmarks/console.py [RECORDS]"""

import asyncio
import contextlib
import itertools
import shutil
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import httpx
from harness import medians, print_table, scratch_repository
from playwright.async_api import async_playwright

from pinfold.audit import chain
from pinfold.audit.files import Files
from pinfold.audit.writer import Writer

START = datetime(2026, 1, 1, tzinfo=UTC)
QUIET = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")
ROWS = "document.querySelectorAll('.records tbody tr').length == 50"
WHOLE = f"{ROWS} && document.querySelector('.chart') && document.querySelector('.note.good')"
EMPTY = "document.querySelector('.empty')?.textContent.includes('No crews')"
# The page keeps its own time, up to the end of the frame that shows it, so that driving the browser does not count.
PAINTED = """window.painted = (ready, since) => new Promise((resolve) => {
    const look = () => ready() ? setTimeout(() => resolve(performance.now() - since)) : requestAnimationFrame(look);
    requestAnimationFrame(look);
});"""


def call(number):
    """A decision and its outcome, as the gate writes them. One in fifty is denied."""
    command, denied = f"pytest -q tests/test_{number}.py", number % 50 == 0
    both = {"session": f"{number // 500:012x}", "call": f"{number:016x}", "tool": "shell.exec"}
    verdict = {"verdict": "deny" if denied else "allow", "rule": "shell default", "layer": "built-in", "reason": ""}
    touched = [{"kind": "shell", "target": command, "verdict": verdict["verdict"]}]
    rest = {"target": command, "touched": touched, "policy": "0" * 64, "runs": not denied, "plan": "0" * 64}
    yield "decision", {**both, "arguments": {"command": command}, **verdict, **rest}
    if not denied:
        yield "outcome", {**both, "ok": True, "seconds": 0.01, "exit_code": 0, "output_sha256": "0" * 64}


def fill(count):
    """A record every two seconds."""
    records = itertools.islice(itertools.chain.from_iterable(map(call, itertools.count())), count)
    times = ((START + timedelta(seconds=2 * each)).isoformat()[:19] + ".000000Z" for each in itertools.count())
    writer = Writer(Files.prepared(), {"user": "dev", "uid": 1000})
    with mock.patch.object(chain, "now", times.__next__), contextlib.closing(writer):
        while batch := list(itertools.islice(records, 1000)):
            writer.write(batch, sync=False)


@contextlib.contextmanager
def console(workspace):
    command = [Path(sys.executable).with_name("pinfold"), "web"]
    with subprocess.Popen(command, cwd=workspace, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            origin, _, token = Path(process.stdout.readline().decode().strip()).read_text().partition("/#token=")
            yield origin, token.strip()
        finally:
            process.terminate()


async def main(count):
    with scratch_repository() as workspace:
        fill(count)
        print(f"{count:,} records, {Files.local().log.stat().st_size >> 20} MiB")
        with console(workspace) as (origin, token):
            headers = {"Authorization": f"Bearer {token}"}
            async with async_playwright() as playwright, httpx.AsyncClient(headers=headers, timeout=60) as client:
                browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
                await measure(await browser.new_page(), client, origin, token)


async def measure(page, client, origin, token):
    async def get(target):
        return (await client.get(f"{origin}/v1/{target}")).raise_for_status().json()

    async def visit(name, ready):
        go = (
            f"() => {{ const now = performance.now(); location.hash = '#/{name}'; return painted(() => {ready}, now) }}"
        )
        return await page.evaluate(go) / 1000

    async def reload():
        await page.reload()
        return await page.evaluate("() => window.loaded") / 1000

    async def search_all():
        found = await get("audit?text=nowhere")
        while found["next"]:
            found = await get(f"audit?text=nowhere&cursor={found['next']}")

    await page.add_init_script(f"{PAINTED} if (location.hash == '#/audit') window.loaded = painted(() => {WHOLE}, 0)")
    await page.goto(f"{origin}/#token={token}")
    await visit("crews", EMPTY)
    seconds = {"the audit page's records, on the first visit": await visit("audit", ROWS)}
    started = time.perf_counter()
    while (state := (await get("audit/verification"))["state"]) == "checking":
        await asyncio.sleep(0.1)
    assert state == "verified", state
    seconds["verifying and counting it all, in the background"] = time.perf_counter() - started
    rounds = [(await visit("crews", EMPTY), await visit("audit", WHOLE), await reload()) for _ in range(11)]
    names = ("an empty page", "the whole audit page, from another page", "the whole audit page, reloaded")
    seconds |= zip(names, map(statistics.median, zip(*rounds, strict=True)), strict=True)
    early = (START + timedelta(minutes=10)).isoformat()[:19]
    requests = {
        "API: the latest 50": lambda: get("audit"),
        "API: the latest 50 denials": lambda: get("audit?verdict=deny"),
        "API: 50 of the first ten minutes": lambda: get(f"audit?until={early}Z"),
        "API: the chart": lambda: get("audit/verdicts"),
    }
    seconds |= await medians(requests, 11, 1)
    seconds |= await medians({"API: a search that finds nothing, to the log's start": search_all}, 1, 0)
    print_table(seconds, "an empty page")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
