"""`pinfold session`: list, show and resume stored sessions."""

import json
from datetime import datetime
from typing import Any

import click

from pinfold.agent.defaults import on_resuming
from pinfold.agent.history import missing_results
from pinfold.base.messages import ModelMessage, ToolMessage, UserMessage
from pinfold.base.text import one_line, printable
from pinfold.base.timestamps import timestamp
from pinfold.cli import options
from pinfold.cli.exec import run_and_exit, run_options
from pinfold.session.charter import described
from pinfold.settings import dod_exports
from pinfold.store.entries import Entry, Notice, Paused, Started, Summary, encode
from pinfold.store.sessions import SessionStore, StoredSession, find_session


@click.group("session")
def command() -> None:
    """List, show and resume agents' sessions. The start of an id is enough."""


@command.command("list")
@options.as_json
def list_sessions(as_json: bool) -> None:
    """List your sessions, latest first."""
    with SessionStore() as store:
        sessions = [_with_hold(session) for session in store.latest_first()]
    if as_json:
        click.echo(json.dumps([_document(session) for session in sessions]))
        return
    if not sessions:
        click.echo("No sessions yet. `pinfold exec PROMPT` starts one.", err=True)
        return
    rows = [("ID", "STATUS", "UPDATED", "WORKSPACE", "PROMPT")]
    rows += [(s.id, s.status, _local(s.updated), s.workspace, _title(s)) for s in sessions]
    options.print_table(rows)


@command.command()
@options.as_json
@click.argument("session_id", metavar="ID")
def show(session_id: str, as_json: bool) -> None:
    """Print a session's whole history, including what compaction dropped."""
    with SessionStore() as store:
        session = store.find(session_id)
        entries = store.entries(session.id)
    if session.status != "running":
        entries += missing_results(entries, keep_unstarted="on_ask" in session.model_options)
    session = _with_hold(session)
    entries = [entry for entry in entries if not isinstance(entry, Started | Paused)]
    if as_json:
        click.echo(json.dumps({**_document(session), "history": [_entry_document(entry) for entry in entries]}))
        return
    click.echo(f"session    {session.id}")
    click.echo(f"status     {session.status}{session.reason and ': '}{one_line(session.reason)}")
    click.echo(f"workspace  {one_line(session.workspace)}")
    about = described(session.charter)
    if about["agent"]:
        click.echo(one_line(f"agent      {about['agent']} ({about['agent_address']})"))
    click.echo(one_line(f"mode       {about['mode']}"))
    if session.parent:
        click.echo(f"parent     {session.parent}")
    click.echo(f"updated    {_local(session.updated)}")
    for entry in entries:
        for heading, text in _sections(entry):
            click.echo(f"\n{one_line(heading)}")
            for line in printable(text).splitlines():
                click.echo(f"  {line}")


@command.command()
@options.agent
@options.mode
@run_options
@click.argument("session_id", metavar="ID")
@click.argument("prompt", required=False)
def resume(session_id: str, prompt: str | None, **flags: Any) -> None:
    """Go on where a session ended, or with a further PROMPT.

    It keeps its workspace, policy files, tools, agent and mode, and its model unless you name another; --agent and
    --mode can only narrow it. The policy files are read again, and budgets start afresh. One that parks its asks goes
    on from the call that waited, unless you give a PROMPT.
    """
    session = find_session(session_id)
    flags |= on_resuming(flags, session.model_options)
    flags["on_ask"] = flags["on_ask"] or session.model_options.get("on_ask")
    run_and_exit({"resume": session.id, "agent": flags.pop("agent"), "mode": flags.pop("mode")}, prompt, flags)


def _with_hold(session: StoredSession) -> StoredSession:
    for hold in dod_exports.held() if session.status == "running" else ():
        if hold.frozen and f"/pinfold-{session.id}-" in hold.cgroup:
            return session._replace(status="frozen", reason=dod_exports.why(hold))
    return session


def _title(session: StoredSession) -> str:
    return (f"(child of {session.parent}) " if session.parent else "") + session.title[:60]


def _local(time: float) -> str:
    return datetime.fromtimestamp(time).strftime("%Y-%m-%d %H:%M")


def _document(session: StoredSession) -> dict[str, Any]:
    return {
        "id": session.id,
        "status": session.status,
        "reason": session.reason,
        "title": session.title,
        "workspace": session.workspace,
        "policy_files": session.policy_files,
        "tools": session.tool_names,
        **described(session.charter),
        "parent": session.parent or None,
        "provider": session.model_options.get("provider"),
        "model": session.model_options.get("model"),
        "created": timestamp(session.created),
        "updated": timestamp(session.updated),
    }


def _entry_document(entry: Entry) -> dict[str, Any]:
    kind, body = encode(entry)
    return {"kind": kind, **{key: body[key] for key in ("text", "calls", "call_id", "is_error") if key in body}}


def _sections(entry: Entry) -> list[tuple[str, str]]:
    match entry:
        case UserMessage():
            return [("user", entry.text)]
        case ModelMessage():
            said = [("model", entry.text)] if entry.text else []
            return said + [
                (f"call {call.id}: {call.name}", call.fault or json.dumps(call.arguments, ensure_ascii=False))
                for call in entry.calls
            ]
        case ToolMessage():
            return [(f"{'error from' if entry.is_error else 'result of'} {entry.call_id}", entry.text)]
        case Notice():
            return [("pinfold", entry.text)]
        case Summary():
            return [("summary, sent in place of earlier turns", entry.text)]
    return []
