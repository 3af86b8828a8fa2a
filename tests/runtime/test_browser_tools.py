"""The `browser.*` tools through real sessions and real Chromium, against sites on loopback."""

import asyncio
import base64
import hashlib
import os
import re
import socket
import subprocess

import psutil
import pytest

import pinfold
from pinfold.base import extras
from pinfold.tools import browser
from pinfold_authority.taint import may_act
from pinfold_sandbox.system import CHROMIUMS
from support.governed import SECRET, answering, eventually, records, session, sh
from support.origins import Origin, OriginCA
from support.sites import page

pytestmark = pytest.mark.exhaustive

HOSTS = ("shop.test", "127.0.0.1")
FORM = """<meta charset="utf-8"><title>Shop</title><div><div><h1>Order</h1></div></div>
<form action="done.html"><label>Name <input name="name"></label>
<select name="size" aria-label="Size"><option>small<option>large</select><button>Send</button></form>
<button onclick="this.textContent = 'Answer ' + confirm('Sure?')">Ask</button>
<a href="done.html" download="receipt.txt">Save</a> <a href="popup.html" target="_blank">More</a>
<script>window.open('done.html'); missing()</script>"""


@pytest.fixture(autouse=True)
def chromium(missing, monkeypatch):
    """Also has the tests' own names resolve to loopback, and no name looked up for real."""
    if lack := browser._lack():
        missing(lack)

    def resolve(host, *more, real=socket.getaddrinfo, **options):
        assert host in ("shop.test", "ads.test", "127.0.0.1")
        return real("127.0.0.1", *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return next((path for path in CHROMIUMS if os.path.exists(path)), "chromium")


def html(text, **headers):
    return page(text.encode(), {"Content-Type": "text/html", **headers})


def ref(result, name):
    return re.search(rf'"{name}".* \[ref=(\w+)\]', result.output)[1]


def grant(site, more="", lasting=False):
    rules = (f'{{ match = "{host}:{site.port}", after_taint = {str(lasting).lower()} }}' for host in HOSTS)
    return f"[net]\nallow = [{', '.join(rules)}]\n{more}"


def paths(site):
    return [request.path for request in site.requests if request.path != "/favicon.ico"]


def drivers():
    """The browser drivers that descend from this process."""
    found = []
    for child in psutil.Process().children(recursive=True):
        try:
            found += [child] * ("pinfold.tools.browser_driver" in child.cmdline())
        except psutil.Error:
            continue
    return found


async def test_an_app_in_the_sandbox_is_used_with_no_ask_and_no_connection(workspace):
    (workspace / "index.html").write_text(FORM)
    (workspace / "done.html").write_text("<script>document.write('Got ' + location.search)</script>")
    async with session(workspace) as governed:
        await sh(governed, "python3 -m http.server -b 127.0.0.1 8000", background=True)
        await sh(governed, "until curl -so /dev/null localhost:8000; do sleep .05; done")
        shown = await governed.call("browser.open", url="http://localhost:8000/")
        assert shown.ok and '\n- heading "Order" [level=1]' in shown.output
        stale = await governed.call("browser.click", ref="e999")
        assert not stale.ok and "nothing on the page has the reference e999" in stale.output
        absent = await governed.call("browser.type", ref=ref(shown, "Size"), text="huge")
        assert not absent.ok and absent.output.startswith("the drop-down has no option 'huge'")
        await governed.call("browser.type", ref=ref(shown, "Size"), text="large")
        sent = await governed.call("browser.type", ref=ref(shown, "Name"), text="Zoë & co", submit=True)
        assert "Got ?name=Zo%C3%AB+%26+co&size=large" in sent.output

        assert (await governed.call("browser.screenshot", path="shots/a.png")).output.endswith("1280 by 720 pixels.")
        assert (workspace / "shots/a.png").read_bytes().endswith(b"IEND\xaeB`\x82")
        assert not (await governed.call("browser.screenshot", path="../b.png")).ran
        assert len(drivers()) == 1
    assert not drivers() and not (workspace.parent / "b.png").exists()
    log = records()
    assert [each for each in log if each.get("tool") == "net.connect"] == []
    assert next(each["source"] for each in log if each["type"] == "taint") == "the result of browser.open"


async def test_a_site_gets_only_what_policy_and_the_user_allow(workspace, tmp_path, monkeypatch, cli, chromium):
    authority = OriginCA(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
    cli("secret", "set", "token", input=SECRET, check=True)
    with Origin(tls=authority.context("shop.test")) as site, Origin(tls=authority.context("ads.test")) as ads:
        text = f"""<img src="https://ads.test:{ads.port}/pixel"><img src="/1.png"><img src="/2.png"><p id="seen"></p>
            <input aria-label="Note" oninput="fetch('/typed?' + this.value); new Image().src = '/also?' + this.value">
            <script>fetch('/echo').then(r => r.text())
                .then(t => seen.textContent = 'Reversed:' + [...t].reverse().join(''))
            </script>"""
        site.routes["/"] = html(text)
        site.routes["/echo"] = lambda request: request.reply(request.headers.get("Authorization", "").encode())
        url = f"https://shop.test:{site.port}/"
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--ignore-certificate-errors", "--dump-dom"]
        flags += [f"--user-data-dir={tmp_path}/profile", "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND"]
        subprocess.run([chromium, *flags, "--disable-background-networking", url], capture_output=True, timeout=60)
        assert paths(ads) == ["/pixel"]

        credential = (
            f'secret = "token"\nhost = "shop.test:{site.port}"\nheader = "Authorization"\nformat = "Bearer {{}}"'
        )
        approver = answering("no", "once")
        policy = grant(site, f'deny = ["ads.test"]\n[[credential]]\n{credential}')
        async with session(workspace, policy, on_ask=approver) as governed:
            shown = await governed.call("browser.open", url=url)
            assert shown.ok and f"ads.test:{ads.port}" in shown.output, shown.output
            assert paths(ads) == ["/pixel"]
            # Reversed by the page, where no redaction of the result could hide that it had the secret.
            assert "reraeB" in shown.output and SECRET[::-1] not in shown.output
            assert site.requests[-1].headers["Authorization"] == f"Bearer {SECRET}"
            assert (await governed.call("browser.read")).ok and not approver.asks

            # The page had a connection open, under a verdict from before taint.
            await governed.call("browser.type", ref=ref(shown, "Note"), text="private")
            assert (
                len(approver.asks) == 1 and "outside content: browser.open of shop.test" in approver.asks[0].reasons[0]
            )
            await governed.call("browser.type", ref=ref(shown, "Note"), text="public")
            assert len(approver.asks) == 2
            assert {path for path in paths(site) if "?" in path} == {"/typed?public", "/also?public"}
    judged = {
        (each["arguments"]["host"], each["verdict"]) for each in records("decision") if "host" in each["arguments"]
    }
    assert judged == {("shop.test", "allow"), ("shop.test", "ask"), ("ads.test", "deny")}


async def test_open_read_and_click_survive_the_rebuild_that_taint_causes(workspace, home):
    (home / "granted").mkdir()
    with Origin({"/": html('<a href="/next">Next</a>', **{"Set-Cookie": "visit=1"}), "/next": html("Arrived")}) as site:
        async with session(workspace, grant(site, '[write]\nallow = ["~/granted"]', lasting=True)) as governed:
            assert (await governed.call("browser.open", url=site.url)).ok
            shown = await governed.call("browser.read")
            assert shown.ok and "so it was started again" in shown.output
            assert "Arrived" in (await governed.call("browser.click", ref=ref(shown, "Next"))).output
    assert [each.headers["Cookie"] for each in site.requests if each.path == "/"] == [None, "visit=1"]


async def test_after_a_restart_a_reference_holds_only_if_the_page_is_the_same(workspace):
    with Origin({"/": html('<input aria-label="Sum"><a href="/pay">Pay</a>')}) as site:
        async with session(workspace, grant(site, lasting=True)) as governed:

            async def crash():
                (driver,) = drivers()
                driver.kill()
                eventually(lambda: not driver.is_running())
                await sh(governed, "true")  # by its end, the sandbox has told of the death

            shown = await governed.call("browser.open", url=site.url)
            await crash()
            assert (await governed.call("browser.type", ref=ref(shown, "Sum"), text="5")).ok
            await crash()
            refused = await governed.call("browser.click", ref=ref(shown, "Pay"))
            assert not refused.ok and "nothing was done" in refused.output and "/pay" not in paths(site)


async def test_dialogs_pop_ups_and_downloads_are_handled_and_told(workspace):
    with Origin({"/": html(FORM), "/popup.html": html("<button onclick='window.close()'>Close</button>")}) as site:
        async with session(workspace, grant(site, lasting=True)) as governed:
            shown = await governed.call("browser.open", url=site.url)
            assert "[a pop-up was closed" in shown.output and "missing is not defined" in shown.output

            async def click(name, **more):
                return await governed.call("browser.click", ref=ref(shown, name), **more)

            assert "Answer false" in (await click("Ask")).output
            shown = await governed.call("browser.read")
            shown = await click("Answer false", accept=True)
            assert "[confirm dialog, accepted: Sure?]" in shown.output and "Answer true" in shown.output
            assert f"[not downloaded: receipt.txt from {site.url}/done.html]" in (await click("Save")).output
            shown = await click("More")
            shown = await click("Close")
            assert shown.ok and 'heading "Order"' in shown.output


def web_socket(request):
    key = hashlib.sha1((request.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").encode())
    head = b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n"
    request.wfile.write(head % base64.b64encode(key.digest()) + b"\x81\x05hello")
    request.rfile.read()
    request.server.hung_up = request.close_connection = True


@pytest.mark.parametrize("lasting", [False, True])
async def test_between_calls_a_page_reaches_only_hosts_that_taint_leaves_open(workspace, lasting):
    script = """new WebSocket(`ws://${location.host}/ws`).onmessage = event => document.title = 'Said ' + event.data;
        setInterval(() => fetch('/tick'), 500)"""
    with Origin({"/": html(f"<p>Live<script>{script}</script>"), "/ws": web_socket}) as site:
        site.hung_up, approver = False, answering("once")
        async with session(workspace, grant(site, lasting=lasting), on_ask=approver) as governed:
            assert "Said hello" in (await governed.call("browser.open", url=site.url)).output
            await asyncio.sleep(0.2)
            ticks = paths(site).count("/tick")
            await asyncio.sleep(1.5)
            await governed.call("browser.read")
            assert (paths(site).count("/tick") > ticks, site.hung_up, approver.asks) == (lasting, not lasting, [])
            await governed.call("browser.read", wait=0.1)
            assert paths(site).count("/tick") > ticks and len(approver.asks) == (not lasting)


async def test_hostile_pages_are_bounded_and_leave_the_browser_usable(workspace, tmp_path, monkeypatch):
    (workspace / "private.txt").write_text("words on disk")
    monkeypatch.setenv("SSL_CERT_FILE", str(OriginCA(tmp_path).file))
    with Origin() as ads, Origin() as site, Origin(tls=OriginCA(tmp_path).context()) as forged:
        site.routes = {
            "/away": page(b"", {"Location": f"http://ads.test:{ads.port}/"}, 302),
            "/file": html(f'<iframe src="file://{workspace}/private.txt"></iframe><a href="file://{workspace}">Go</a>'),
            "/long": html("".join(f"<p>line {number}</p>" for number in range(4000))),
            "/hang": html("<p>Busy<script>setTimeout(() => { for (;;); }, 50)</script>"),
        }
        policy = grant(site, 'deny = ["ads.test"]', lasting=True).replace(
            "allow = [", f'allow = [{{ match = "127.0.0.1:{forged.port}", after_taint = true }}, '
        )
        async with session(workspace, policy) as governed:

            async def visit(path):
                return await governed.call("browser.open", url=site.url + path)

            away = await visit("/away")
            assert not away.ok and "ads.test" in away.output and not ads.connections
            assert "ERR_CERT" in (await governed.call("browser.open", url=forged.url)).output and not forged.requests
            shown = await visit("/file")
            clicked = await governed.call("browser.click", ref=ref(shown, "Go"))
            assert "words on disk" not in shown.output and f"\n{site.url}/file\n" in clicked.output
            assert "did not respond in time" in (await visit("/hang")).output
            long = await visit("/long")
            assert long.ok and len(long.output) < 31_000 and "the whole output is in" in long.output
            assert "by 16000 pixels" in (await governed.call("browser.screenshot", path="a.png", full_page=True)).output


async def test_an_approved_path_gets_its_picture_and_a_cancelled_call_ends_the_browser(workspace, home):
    with Origin({"/": html("Here")}) as site:
        async with session(workspace, grant(site, lasting=True), on_ask=answering("once")) as governed:
            await governed.call("browser.open", url=site.url)
            assert (await governed.call("browser.screenshot", path="~/a.png")).ok
            assert (home / "a.png").read_bytes().startswith(b"\x89PNG")
            started = drivers()[0].children(recursive=True)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(governed.call("browser.read", wait=30), 1)
            assert len(started) > 2
            eventually(lambda: not drivers() and not any(each.is_running() for each in started))


async def test_what_is_refused_starts_no_browser(workspace):
    async with session(workspace, '[net]\nallow = ["shop.test", "127.0.0.1:9"]', mode="explore") as governed:
        for url in ("file:///etc/passwd", "javascript:alert(1)", "data:text/html,x", "chrome://version"):
            assert "must start with http" in (await governed.call("browser.open", url=url)).output
        assert (await governed.call("browser.open", url="https://shop.test")).verdict == "deny"
        assert (await governed.call("browser.screenshot", path="a.png")).verdict == "deny"
        assert "must end in .png" in (await governed.call("browser.screenshot", path="main.py")).output
        assert (await governed.call("browser.click", ref="e1 >> css=a")).rule == "arguments"
        assert (await governed.call("browser.read")).output == "no page is open; use browser.open"
        assert not drivers()


@pytest.mark.parametrize("remedy", ["pip install '.[browser]'", "apt install chromium"])
async def test_without_its_programs_the_browser_is_not_offered_and_says_what_to_install(workspace, monkeypatch, remedy):
    async with pinfold.Session(workspace) as governed:

        def offered():
            return [spec.name for spec in governed._gate.specs() if spec.name.startswith("browser.")]

        assert len(offered()) == 5
        if "pip" in remedy:
            monkeypatch.setitem(extras._MODULES, "browser", ("not_installed",))
        else:
            monkeypatch.setattr(browser, "CHROMIUMS", ())
            monkeypatch.setenv("PATH", str(workspace))
        assert not offered()
        assert remedy in (await governed.call("browser.open", url="http://localhost:8000")).output


@pytest.mark.parametrize("tool", browser.TOOLS, ids=lambda tool: tool.name)
def test_explain_takes_a_tool_to_send_exactly_when_the_gate_does(tool):
    assert may_act(tool.name) == (tool.traits.sends or tool.traits.changes)
