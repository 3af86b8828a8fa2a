"""`pinfold jobs`: work that outlives the terminal."""

import asyncio
import json
import logging
import os
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pinfold.base.text import printable
from pinfold.cli import options
from pinfold.cli.exec import given_budget, read_prompt, run_options, tool_names, tools_option
from pinfold.cli.fleet import chosen, fleet_options, reach
from pinfold.jobs import operations
from pinfold.store.work import MOVES

if TYPE_CHECKING:
    from pinfold.fleet.worker import FleetWorker

_job_id = click.argument("job_id", metavar="ID")


@click.group("jobs")
def command() -> None:
    """Queue agents and commands, and run them. The start of an id is enough."""


@command.command()
@options.workspace
@options.policies
@options.staged
@options.agent
@options.mode
@tools_option
@run_options
@click.option("--command", "is_command", is_flag=True, help="Run the program after -- instead of an agent.")
@click.option("--retries", type=int, default=0, metavar="N", help="Try again up to N times after a failure.")
@click.option("--repeatable", is_flag=True, help="The command, or fleet job, is safe to run again if cut off.")
@click.option("--read", multiple=True, metavar="PATH", help="Ask for the command to read a closed path.")
@click.option("--write", multiple=True, metavar="PATH", help="Ask for the command to write a closed path.")
@click.option("--net", multiple=True, metavar="HOST", help="Ask for the command to reach a host.")
@click.option("--repository", metavar="URL", help="For a fleet: the git repository to check out.")
@click.option("--revision", metavar="REV", help="For a fleet: a branch, a tag or a commit's whole id.")
@click.argument("words", nargs=-1, required=True, metavar="PROMPT | --command -- PROGRAM [ARGUMENT]...")
@fleet_options
def submit(workspace: Path, policies: tuple[Path, ...], is_command: bool, words: tuple[str, ...], **flags: Any) -> None:
    """Queue a job and print its id. PROMPT is the task, or - to read it from standard input."""
    if not is_command and len(words) > 1:
        raise click.UsageError("put the prompt in quotes, or add --command to run a program")
    kept = ("provider", "base_url", "model", "on_ask", "publish", "staged", "retries", "repeatable")
    remote, source = reach(), {name: flags[name] for name in ("repository", "revision") if flags[name] is not None}
    if source and not remote:
        raise click.UsageError("--repository and --revision are for a fleet; add --temporal, or leave them out")
    job = (remote or operations).submit(
        {
            **source,
            **({"command": words} if is_command else {"prompt": read_prompt(words[0])}),
            **{name: flags[name] for name in (*kept, "agent", "mode", "read", "write", "net")},
            "workspace": str(workspace),
            "policies": [*map(str, policies)],
            "tools": tool_names(flags["tools"]),
            "budget": given_budget(flags),
        }
    )
    click.echo(json.dumps(job) if flags["as_json"] else job["id"])
    if job["service"] or os.isatty(2):
        for warning in job["warnings"]:
            options.tell(warning)
    if not remote and not job["service"] and os.isatty(2):
        options.tell("no service answered, so the job waits for `pinfold jobs work`")


@command.command("list")
@click.option("--state", type=click.Choice(list(MOVES)), help="Only jobs in this state.")
@options.as_json
@fleet_options
def list_jobs(state: str | None, as_json: bool) -> None:
    """List your jobs, oldest first."""
    jobs = ((remote := reach()) or operations).list_jobs(state)
    if as_json:
        click.echo(json.dumps(jobs))
    elif jobs:
        rows = [
            (j["id"], j["state"], options.local_time(j["updated"]), j["title"][:50], j["reason"][:80]) for j in jobs
        ]
        table = [("ID", "STATE", "UPDATED", "JOB", "REASON"), *rows]
        hosts = ["HOST", *(job.get("host") or "-" for job in jobs)]
        with_hosts = [(*row[:2], host, *row[2:]) for row, host in zip(table, hosts, strict=True)]
        options.print_table(with_hosts if remote else table)
    else:
        click.echo("No jobs. `pinfold jobs submit PROMPT` queues one.", err=True)


@command.command()
@options.as_json
@_job_id
@fleet_options
def show(job_id: str, as_json: bool) -> None:
    """Show a job: what was submitted, what it has spent, and its result."""
    job = (reach() or operations).show(job_id)
    if as_json:
        click.echo(json.dumps(job))
        return
    text = job.pop("text")
    del job["title"]
    shown = ((name, value) for name, value in job.items() if value is not False and value not in (None, "", []))
    options.print_table([(name, value if isinstance(value, str) else json.dumps(value)) for name, value in shown])
    if text:
        click.echo(f"\n{printable(text)}")


@command.command()
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job has ended.")
@_job_id
@fleet_options
def logs(job_id: str, follow: bool) -> None:
    """Print a command's output, or an agent's calls and answer."""
    offset, remote = 0, reach()
    while True:
        piece = (remote or operations).logs(job_id, offset)
        text, offset = piece["text"], piece["next"]
        click.echo(printable(text) if os.isatty(1) else text.encode(errors="surrogateescape"), nl=False)
        if piece["ended"] or not follow:
            return
        time.sleep(1 if remote else 0.25)


@command.command()
@_job_id
@fleet_options
def cancel(job_id: str) -> None:
    """End a job, and the jobs that it made."""
    click.echo(f"Cancelled job {(reach() or operations).cancel(job_id)['id']}.")


@command.command()
@_job_id
@fleet_options
def retry(job_id: str) -> None:
    """Queue a job that ended badly, with a fresh budget. An agent goes on where it ended; a command runs again."""
    click.echo(f"Queued job {(reach() or operations).retry(job_id)['id']}.")


@command.command()
@click.option("--until-idle", is_flag=True, help="Exit when no job is left that this worker could start.")
@click.option("--concurrency", type=click.IntRange(1, 256), default=4, metavar="N", help="Jobs at once (default 4).")
@click.option(
    "--drain-seconds",
    type=click.IntRange(0, 86_400),
    default=30,
    metavar="N",
    help="How long running calls get to finish after Ctrl-C or SIGTERM (default 30).",
)
@fleet_options
def work(until_idle: bool, concurrency: int, drain_seconds: int) -> None:
    """Run queued jobs in this process. Exits 0 however the jobs themselves end."""
    from pinfold.jobs.worker import Worker

    fleet = chosen()

    def report(job: dict[str, Any]) -> None:
        options.tell(f"job {job['id']} {job['state']}{job['reason'] and ': '}{job['reason']}")

    def new_worker() -> "Worker | FleetWorker":
        if not fleet:
            return Worker(concurrency, report)
        from pinfold.fleet.worker import FleetWorker

        return FleetWorker(fleet, concurrency, options.tell)

    async def run() -> None:
        worker, drains = new_worker(), list[asyncio.Task[None]]()

        def stop() -> None:
            drains.append(asyncio.create_task(worker.drain(0 if drains else drain_seconds)))
            options.tell("stopping once running calls have finished; a second signal cuts them off")

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # honour nohup
                asyncio.get_running_loop().add_signal_handler(number, stop)
        await worker.run(until_idle)
        await asyncio.gather(*drains)
        for job in operations.list_jobs("queued") if not (drains or fleet) else ():
            report(job)

    logging.basicConfig(format="pinfold: %(message)s")
    asyncio.run(run())
