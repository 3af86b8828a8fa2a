"""What Claude Code sends to the PreToolUse hook.

It is a call, or raises PinfoldError. Only a tool that we know takes one of our tools' names, and it then names what
it touches. A command that is denied in the workspace is denied from any other folder.
"""

import json
import re
from contextlib import suppress

from fuzz.bench import authority_of, may_refuse, verdict_of
from pinfold.base.errors import PinfoldError
from pinfold.hooks.claude_calls import as_call, read_report

COVERS = ["hooks/claude_calls.py"]
_AUTHORITY = authority_of([])
_WORKSPACE, _HOME = _AUTHORITY.facts.workspace, _AUTHORITY.facts.home
_CALLS = [
    ("Read", {"file_path": " ~/a/../b", "limit": 1.5}),
    ("Edit", {"file_path": "a", "old_string": "a", "new_string": "b"}),
    ("Bash", {"command": "ls >out\nsudo id\necho 'a'", "run_in_background": True}),
    ("Monitor", {"command": "cat <<A\n$(sudo id)\nA"}),
    ("Grep", {"pattern": "a", "path": "src", "glob": "*.py"}),
    ("Glob", {"pattern": "src/{a,b}/**/*.py"}),
    ("WebFetch", {"url": "http://example.org:8080/a"}),
    ("WebSearch", {"query": "a"}),
    ("Agent", {"isolation": "remote"}),
    ("mcp__a__b", {}),
]
_ENVELOPE = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_use_id": "t", "cwd": f"{_WORKSPACE}/src"}
SEEDS = [json.dumps({**_ENVELOPE, "tool_name": tool, "tool_input": given}).encode() for tool, given in _CALLS]
WORDS = rb"""../ ~ / * { } [ ] ( ) ' ` \" \\ \n \u0000 \ud800 @ : # ; & | << $( "fs.read" "Task" "Write" """.split()
_KNOWN = [
    "Read",
    "Write",
    "Edit",
    "MultiEdit",
    "NotebookEdit",
    "Bash",
    "Monitor",
    "Grep",
    "Glob",
    "WebFetch",
    "WebSearch",
]


def check(data, bench):
    with may_refuse(PinfoldError):
        report = read_report(data)
        call = as_call(report, _WORKSPACE, _HOME)
        json.dumps([report.recorded(), call.given], allow_nan=False)
        if not re.fullmatch(r"(claude|mcp)\.[\w.-]*", call.name, re.ASCII):
            assert report.tool in _KNOWN, f"{report.tool!r} passes for {call.name}"
            assert call.targets or call.name == "web.search", "nothing of it would be judged"
        for kind, target in call.targets:
            assert kind not in ("read", "write") or target.startswith("/"), "a path is not anchored"
            with suppress(ValueError):  # which the gate turns into a denial
                verdict = verdict_of(_AUTHORITY, kind, target)
                if kind == "shell" and verdict_of(_AUTHORITY, kind, call.given["command"], only=kind) == "deny":
                    assert verdict == "deny", "a change of folder hid a denied command"
