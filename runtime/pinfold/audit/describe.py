"""One readable line for a record. Any field may hold anything, and none of it reaches the terminal raw."""

import json
from datetime import datetime

from pinfold.audit.chain import OWN_FIELDS
from pinfold.audit.query import Record
from pinfold.base.text import one_line

_WIDTH = 200


def describe(record: Record) -> str:
    kind = record.get("type")
    if kind == "decision":
        label, detail = record.get("verdict"), _call(record)
    else:
        fields = {k: v for k, v in record.items() if k not in OWN_FIELDS and k != "session"}
        label, detail = kind, _pairs(_in_brief(fields) if kind in ("plan", "policy") else fields)
    session = str(record.get("session", "-"))[:12]
    return one_line(f"{record.get('seq')!s:>5}  {_local(record.get('time'))}  {session:<12}  {label!s:<8}  {detail}")


def _in_brief(fields: Record) -> Record:
    """These two describe the setting rather than an act, and --json has them whole."""
    brief = {name: value for name, value in fields.items() if value and value != "none" and name != "variables"}
    for name in brief.keys() & {"plan", "policy"}:
        brief[name] = str(brief[name])[:12]
    if isinstance(layers := brief.get("layers"), dict):
        brief["layers"] = list(layers)
    if isinstance(mounts := brief.get("mounts"), list):
        brief["mounts"] = len(mounts)
        brief["devices"] = [each[7:] for each in map(str, mounts) if each.startswith("device ")] or None
    return brief


def _local(stamp: object) -> str:
    try:
        return datetime.fromisoformat(str(stamp)).astimezone().strftime("%Y-%m-%d %H:%M:%S")
    except (ValueError, OverflowError, OSError):
        return str(stamp)


def _call(record: Record) -> str:
    text = f"{record.get('tool')} {_pairs(record.get('arguments') or {})}".rstrip()
    if record.get("verdict") != "allow":
        text += f"  [{record.get('layer')}: {record.get('rule')}]"
    if record.get("tainted") is True:
        text += "  (tainted)"
    if record.get("approver") and record.get("runs"):
        text += f"  approved by {record['approver']}"
    outcome = record.get("outcome")
    if isinstance(outcome, dict) and outcome.get("ran") is False:
        return f"{text}  -> not run, notes={_value(outcome.get('notes'))}"
    if record.get("reported"):
        return f"{text}  -> judged only, as reported by the program"
    if record.get("parked") and not record.get("runs", True):
        return f"{text}  -> parked"
    if not isinstance(outcome, dict):
        return f"{text}  -> {'outcome unknown' if record.get('runs', True) else 'not run'}"
    text += "  -> ok" if outcome.get("ok") else "  -> failed"
    if outcome.get("exit_code") is not None:
        text += f", exit {outcome['exit_code']}"
    if "sent" in outcome:
        text += f", {_value(outcome['sent'])} bytes sent, {_value(outcome.get('received'))} received"
    if isinstance(outcome.get("seconds"), int | float) and abs(outcome["seconds"]) < 1e12:
        text += f", {outcome['seconds']:.2f} s"
    return f"{text}, notes={_value(outcome['notes'])}" if outcome.get("notes") else text


def _pairs(fields: object) -> str:
    if not isinstance(fields, dict):
        return _value(fields)
    # Quoting keeps a model's text from posing as a verdict or an outcome, whether in a value or in a name.
    return " ".join(
        f"{name if name.isidentifier() else _value(name)}={_value(value)}"
        for name, value in fields.items()
        if value is not None
    )


def _value(value: object) -> str:
    if isinstance(value, dict) and value.keys() == {"sha256", "bytes", "head"}:
        return f"{_value(value['head'])} ({_value(value['bytes'])} bytes in all)"
    if isinstance(value, str) and len(value) > _WIDTH:
        return f"{_value(value[:_WIDTH])} (+{len(value) - _WIDTH} characters)"
    text = json.dumps(value, ensure_ascii=False)
    if len(text) > _WIDTH and not isinstance(value, str):
        return _value(text)
    return text
