"""What a long session costs the terminal UI, and what the price catalogue costs a start. No model is contacted."""

import asyncio
import sys

from harness import medians, scratch_repository, spawner
from textual.app import App

from pinfold.tui.blocks import Said
from pinfold.tui.pager import Transcript

MESSAGE = "A **short** answer with `code`.\n\n- one\n- two"
OPEN = (
    "from pinfold.providers import catalogue, remote; import pinfold.cli.exec, pinfold.session.session; "
    "catalogue.window_of({!r}, 'gpt-4o')"
)


def streaming(transcript, earlier):
    transcript.blocks += [Said(MESSAGE) for _ in range(earlier)]

    def frame():
        transcript.blocks.append(Said(MESSAGE))
        transcript.lay_out()
        transcript.render_lines(transcript.size.region)

    return frame


def report(times):
    first = next(iter(times.values()))
    for name, seconds in times.items():
        print(f"{name:42}{seconds * 1e3:9.1f} ms{seconds / first:7.2f} x")


async def main():
    async with App().run_test(size=(80, 48)) as pilot:
        await pilot.app.mount(short := Transcript(), long := Transcript())
        short.styles.height = long.styles.height = 24
        await pilot.pause()
        works = {"a frame after 10 messages": streaming(short, 10), "after 10,000": streaming(long, 10_000)}
        report(await medians(works, 40))
    with scratch_repository():
        urls = {"imports for a local model": "http://127.0.0.1:1", "with the catalogue": "https://api.openai.com/v1"}
        starts = {name: spawner(sys.executable, "-c", OPEN.format(url)) for name, url in urls.items()}
        report(await medians(starts, 5, warm_up=1))


if __name__ == "__main__":
    asyncio.run(main())
