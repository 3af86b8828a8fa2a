"""One message from a confined workflow to the engine.

It is a request, or raises BadRequest. Neither shows a known secret. A request is strict JSON in UTF-8, and is read
the same a second time.
"""

import json

from fuzz.bench import SECRET, assert_one_line
from pinfold.base.redaction import Redactor
from pinfold.workflows.requests import BadRequest, read_request

COVERS = ["workflows/requests.py"]
_SETTINGS = {"key": "k", "model": "m", "effort": "low", "instructions": ""}
SEEDS = [
    json.dumps({"op": op, "id": 1, **fields}).encode()
    for op, fields in {
        "declare": {"name": "flow", "description": "", "arguments": {"type": "object"}, "on": ["push"]},
        "log": {"text": f"a {SECRET} \ud800"},
        "end": {"status": "failed", "reason": "why", "result": {SECRET: [1.5, None]}},
        "abandon": {"request": 2},
        "begin_stage": {"name": "s", "repeatable": True},
        "drop_stage": {"name": "s", "cut": False, "reason": ""},
        "call": {"tool": "fs.read", "arguments": {"path": "a"}},
        "open": {"key": "k", "agent": None, "mode": "plan", "tools": ["files"], "runtime": "pinfold"},
        "fork": {"key": "k", "original": None},
        "prompt": {**_SETTINGS, "text": "go", "contract": {}, "timeout": 1.0},
    }.items()
]
WORDS = [b'"close"', b'"compact"', b'"misfit"', b'"finish_stage"', b"{", b"[", b"\\", b"\xff", b"\0", SECRET.encode()]
_REDACT = Redactor([SECRET]).text


def check(data, bench):
    try:
        request = read_request(data, _REDACT)
    except BadRequest as error:
        assert_one_line(str(error))
        assert SECRET not in str(error), "an error shows a secret"
        return
    again = json.dumps(request.model_dump(), allow_nan=False, ensure_ascii=False).encode()
    assert SECRET.encode() not in again, "a request holds a secret"
    assert read_request(again, _REDACT) == request
