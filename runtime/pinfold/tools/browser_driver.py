"""Drives Chromium inside the sandbox: one JSON request a line on standard input, and one reply a line."""

import asyncio
import base64
import contextlib
import hashlib
import json
import os
import re
import shutil
import sys
import time
from pathlib import Path
from typing import Any

from playwright.async_api import BrowserContext, Dialog, Error, Locator, Page, Request, async_playwright
from playwright.async_api import TimeoutError as TimedOut

from pinfold.tools.browser_relay import Relay

_PROFILE = Path("/tmp/.pinfold-browser")
_MAX_TEXT, _MAX_NOTES, _MAX_PAGES, _MAX_HEIGHT = 2 << 20, 12, 4, 16_000
_QUIET, _BUSY, _PATIENCE = 0.3, 5.0, 10.0  # seconds: without a request; with them; for one step on a loaded page
_SIZE = {"width": 1280, "height": 720}

# A second --disable-features replaces Playwright's own, so this repeats those that matter here.
_FEATURES_OFF = """
    AutofillServerCommunication OptimizationHints NetworkTimeServiceQuerying AimEnabled PreconnectToSearch Translate
    MediaRouter HttpsUpgrades HttpsFirstBalancedModeAutoEnable PaintHolding AvoidUnnecessaryBeforeUnloadCheckSync
"""
_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync"),
    *("--disable-component-update", "--disable-domain-reliability", "--no-pings"),
    "--component-updater=url-source=about:blank",  # some components are fetched on demand even so
    f"--disable-features={','.join(_FEATURES_OFF.split())}",
)
_PREFERENCES = {
    "net": {"network_prediction_options": 2},  # never connect ahead of need
    "alternate_error_pages": {"enabled": False},  # these probe a host of Google's after a failure
    "credentials_enable_service": False,
    "profile": {"password_manager_leak_detection": False},
    "autofill": {"profile_enabled": False, "credit_card_enabled": False},
    "browser": {"enable_spellchecking": False},
    "spellcheck": {"dictionaries": [], "dictionary": ""},
    "safebrowsing": {"enabled": False},
    "signin": {"allowed": False, "allowed_on_next_startup": False},
}


class RefusedError(Exception):
    """A request that cannot be met, in words for the model."""


def compact(snapshot: str) -> str:
    """Playwright's outline of a page, without the boxes that only hold other things."""
    lines: list[str] = []
    dropped: list[int] = []  # the depths of the boxes around this line
    for line in snapshot.splitlines():
        text = line.lstrip(" ")
        depth = len(line) - len(text)
        dropped = [each for each in dropped if each < depth]
        if re.fullmatch(r"- generic( \[active\])?( \[ref=\w+\])?:?", text):
            dropped.append(depth)
        else:
            lines.append(" " * (depth - 2 * len(dropped)) + text.replace(" [cursor=pointer]", ""))
    return "\n".join(lines)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _is_live(request: Request) -> bool:
    """No end is reported for the requests of a page that has closed."""
    try:
        return not (request.frame.is_detached() or request.frame.page.is_closed())
    except Error:  # a pop-up's first request, which has no frame yet
        return True


def _gist(error: Error) -> str:
    """The first line, and the last reason that Playwright gave for waiting."""
    first, *log = error.message.splitlines() or [""]
    reasons = [line.strip(" -") for line in log if re.search("element is not|intercepts pointer", line)]
    return "; ".join([re.sub(r"^\w+\.\w+: (Error: )?", "", first), *reasons[-1:]])[:500]


class Driver:
    def __init__(self, context: BrowserContext, relay: Relay) -> None:
        self._context, self._relay = context, relay
        self._pages = list(context.pages)  # the last is the current one; those before it opened it
        self._loading: set[Request] = set()
        self._stirred = self._deadline = 0.0
        self._notes: dict[str, None] = {}
        self._accepts = self._takes_pages = False
        self._url = ""  # of the last page that loaded
        context.on("page", self._on_page)
        context.on("dialog", self._on_dialog)
        context.on("request", lambda request: self._on_request(request, True))
        context.on("requestfinished", lambda request: self._on_request(request, False))
        context.on("requestfailed", lambda request: self._on_request(request, False))
        context.on("weberror", lambda fault: self._note(f"the page threw: {fault.error.message}"))
        context.on("console", lambda message: self._on_console(message.type, message.text, message.location["url"]))

    @property
    def _page(self) -> Page:
        self._pages = [page for page in self._pages if not page.is_closed()]
        if not self._pages:
            raise RefusedError("the page has closed itself; use browser.open")
        return self._pages[-1]

    def _note(self, note: str) -> None:
        if len(self._notes) < _MAX_NOTES:
            self._notes[note[:300]] = None

    def _on_console(self, kind: str, text: str, url: str) -> None:
        if kind == "error" and not url.endswith("/favicon.ico"):
            self._note(f"console error: {text[:200]}" + f" ({url})" * bool(url))

    def _on_request(self, request: Request, began: bool) -> None:
        self._stirred = time.monotonic()
        if began and request.resource_type not in ("eventsource", "media"):
            self._loading.add(request)
        else:
            self._loading.discard(request)

    async def _on_page(self, page: Page) -> None:
        if not self._takes_pages or sum(not each.is_closed() for each in self._pages) >= _MAX_PAGES:
            self._note(f"a pop-up was closed: {page.url}")
            with contextlib.suppress(Error):
                await page.close()
            return
        self._pages.append(page)
        self._stirred = time.monotonic()
        page.on("download", lambda file: self._note(f"not downloaded: {file.suggested_filename} from {file.url}"))
        page.on("filechooser", lambda _: self._note("the page asked for a file; uploads are not supported"))

    async def _on_dialog(self, dialog: Dialog) -> None:
        accepts = self._accepts or dialog.type in ("alert", "beforeunload")
        self._note(f"{dialog.type} dialog, {'accepted' if accepts else 'dismissed'}: {dialog.message}")
        with contextlib.suppress(Error):
            await (dialog.accept(dialog.default_value) if accepts else dialog.dismiss())

    def _left(self, most: float = float("inf")) -> float:
        """In milliseconds, as Playwright takes it."""
        return 1000 * max(0.1, min(most, self._deadline - time.monotonic()))

    async def _settle(self) -> None:
        """Wait for the requests that an act set off. The wait for a verdict may be a person's, so it gets longer."""
        began = self._stirred = time.monotonic()
        while (now := time.monotonic()) < self._deadline:
            if self._relay.dialling:
                began = self._stirred = now
            elif now - began > _BUSY or (now - self._stirred > _QUIET and not any(map(_is_live, self._loading))):
                break
            await asyncio.sleep(0.02)
        self._loading.clear()  # a request that never ends must not slow every later call

    async def _go(self, url: str) -> None:
        """In a new tab, so that a page which hangs cannot stand in the way."""
        old, self._pages, self._url, self._takes_pages = self._pages, [], "", True
        page = await self._context.new_page()
        self._takes_pages = False
        for each in old:
            await each.close()
        self._loading.clear()
        self._relay.drop_held()
        self._relay.resume()
        try:
            response = await page.goto(url, wait_until="domcontentloaded", timeout=self._left())
        except Error as error:
            if "ERR_SOCKS_CONNECTION_FAILED" in error.message:
                raise RefusedError(f"could not connect, for {url} or for where it redirects") from None
            raise
        if response and not response.ok:
            self._note(f"HTTP status {response.status}")
        await self._settle()

    async def _text(self) -> str:
        return compact((await self._page.aria_snapshot(mode="ai", timeout=_PATIENCE * 1000))[:_MAX_TEXT])

    async def _element(self, ref: str) -> Locator:
        element = self._page.locator(f"aria-ref={ref}")
        with contextlib.suppress(Error):
            if await element.count():
                return element
        raise RefusedError(f"nothing on the page has the reference {ref} now")

    async def _act(self, request: dict[str, Any]) -> None:
        element = await self._element(request["ref"])
        self._accepts, self._takes_pages = request.get("accept", False), True
        self._relay.resume()
        if request["do"] == "click":
            await element.click(timeout=self._left(_BUSY), no_wait_after=True)
        elif await element.evaluate("element => element.localName", timeout=self._left(_BUSY)) == "select":
            await self._choose(element, request["text"])
        else:
            await element.fill(request["text"], timeout=self._left(_BUSY))
        if request.get("submit"):
            await self._page.keyboard.press("Enter")
        await self._settle()

    async def _choose(self, drop_down: Locator, option: str) -> None:
        try:
            await drop_down.select_option(option, timeout=self._left(_BUSY))
        except TimedOut as error:
            if "did not find some options" in error.message:
                raise RefusedError(f"the drop-down has no option {option[:100]!r}") from None
            raise

    async def _picture(self, whole: bool) -> str:
        # The clip is trimmed to the page, and so only bounds one that is endless.
        clip: Any = {"x": 0, "y": 0, "width": 2 * _SIZE["width"], "height": _MAX_HEIGHT}
        png = await self._page.screenshot(full_page=whole, clip=clip, timeout=_PATIENCE * 1000)
        return base64.b64encode(png).decode()

    async def _do(self, request: dict[str, Any], reply: dict[str, object]) -> None:
        if cookies := request.get("cookies"):
            with contextlib.suppress(Error):
                await self._context.add_cookies(cookies)
        if url := request.get("url") or request.get("reopen"):
            await self._go(url)
        if "ref" in request:
            if "reopen" in request and _digest(await self._text()) != request["digest"]:
                raise RefusedError("nothing was done, since the page is not as it was last shown")
            await self._act(request)
        elif request["do"] == "screenshot":
            reply["png"] = await self._picture(request["whole"])
        elif request.get("wait"):
            self._relay.resume()
            await asyncio.sleep(request["wait"])
            await self._settle()

    async def _describe(self, reply: dict[str, object], with_text: bool) -> None:
        page = self._page
        if page.url.startswith(("http://", "https://")):
            self._url = page.url
        elif page.url.startswith("chrome-error:") or not self._url:
            raise RefusedError("the page could not be loaded; use browser.open")
        if with_text:
            text = await self._text()
            reply |= {"text": f"{(await page.title())[:300]}\n{page.url[:2000]}\n\n{text}", "digest": _digest(text)}

    async def answer(self, request: dict[str, Any]) -> dict[str, object]:
        if request["do"] == "rest":
            self._relay.pause(request["keep"])
            return {}
        reply: dict[str, object] = {}
        self._deadline = time.monotonic() + request["seconds"]
        for step in (self._do(request, reply), self._describe(reply, request["do"] != "screenshot")):
            try:
                await step
            except RefusedError as error:
                reply.setdefault("error", str(error))
            except TimedOut as error:
                reply.setdefault("error", f"the page did not respond in time: {_gist(error)}")
            except Error as error:
                reply.setdefault("error", _gist(error))
        self._accepts = self._takes_pages = False
        notes, self._notes = list(self._notes), {}
        cookies = await self._context.cookies()
        return reply | {"url": self._url, "notes": notes, "cookies": cookies, "endpoints": self._relay.endpoints}


def _make_profile() -> None:
    """Chromium ignores SSL_CERT_FILE, which holds the authority by which the proxy adds credentials."""
    bundle = Path(os.environ["SSL_CERT_FILE"]).read_text(errors="replace") if "SSL_CERT_FILE" in os.environ else ""
    trusted = ["".join(each.split()) for each in re.findall("-----BEGIN CERTIFICATE-----([^-]+)", bundle)]
    shutil.rmtree(_PROFILE, ignore_errors=True)
    (_PROFILE / "Default").mkdir(parents=True)
    preferences = {**_PREFERENCES, "certificates": {"ca_certificates": trusted}}
    (_PROFILE / "Default/Preferences").write_text(json.dumps(preferences))


async def serve(chromium: str, proxy_port: int, forwarded: list[int]) -> None:
    relay = Relay(proxy_port, forwarded)
    await relay.start()
    _make_profile()
    os.environ.pop("NODE_OPTIONS", None)
    async with async_playwright() as playwright:
        size: Any = _SIZE
        context = await playwright.chromium.launch_persistent_context(
            _PROFILE,
            executable_path=chromium,
            args=[*_FLAGS, f"--proxy-server=socks5://127.0.0.1:{relay.port}", "--proxy-bypass-list=<-loopback>"],
            env={**os.environ, "HOME": f"{_PROFILE}/home", "XDG_CACHE_HOME": f"{Path.home()}/.cache"},  # for fonts
            chromium_sandbox=False,  # it needs namespaces of its own, which Pinfold's sandbox forbids
            viewport=size,
            accept_downloads=False,
            service_workers="block",
        )
        context.on("close", lambda _: os._exit(1))  # the runtime starts another
        driver = Driver(context, relay)
        while line := await asyncio.to_thread(sys.stdin.buffer.readline):
            print(json.dumps(await driver.answer(json.loads(line))), flush=True)


def main(settings: str) -> None:
    try:
        asyncio.run(serve(**json.loads(settings)))
    except Error as error:
        said = [line.partition("[err]")[2] for line in error.message.splitlines() if "[err]" in line]
        sys.exit(" ".join([_gist(error), *said[-2:]]))
