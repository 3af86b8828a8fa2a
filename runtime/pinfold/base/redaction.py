"""Keep secrets out of what a model reads and what the audit log stores."""

import binascii
import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, AnyStr, Self

from pinfold.base.text import well_formed

MASK = "[redacted]"
MAX_DEPTH = 40
SHORTEST = 8  # anything shorter turns up in ordinary text by chance
_REMEMBERED, _REMEMBERED_LENGTH = 256, 128
_COLLECTIONS = (list, tuple, set, frozenset)

_SECRET_WORDS = ("secret", "secrets", "token", "password", "passwd", "passphrase", "credential", "credentials")
_SECRET_ENDINGS = (*_SECRET_WORDS, "apikey", "authorization", "cookie", "privatekey", "accesskey", "secretkey")
_SECRET_LAST_WORDS = ("key", "keys", "pass", "pwd", "auth", "pat")
_HARMLESS_LAST_WORDS = ("file", "path", "dir", "url", "uri", "endpoint", "name", "type", "id", "helper", "backend")
_FLAGS = ("disabled", "required", "optional", "automatic", "undefined")

# A shape is the lower-case text that must be present, and a pattern whose group 1 is hidden. To stay linear, each
# pattern starts at a literal, and a run that can fail is bounded or cannot contain that literal. No hidden part may
# hold a command substitution, or an agent could keep its commands out of the log by dressing them as passwords.
# Only single characters repeat possessively: early Python 3.11 releases get possessive groups wrong.
_BARE = r"[^\s\"'`$;&|<>(){},\\]"
_QUOTED = r"(?:[^\"'`$\n;&|]|\$(?!\()){1,512}"
_VALUE = rf"[\"']?((?<=[\"']){_QUOTED}(?=[\"'])|(?!=){_BARE}(?:{_BARE}|\$(?!\())*)"
_NAMED = r"(?:pass(?:word|wd|phrase)|secret|token|(?:api|access|secret|private)[_-]?key)"
_NAME_HINTS = ("pass", "secret", "token", "key")
_URL_PASSWORD = r"://[^\s/:@]{0,256}+:((?:[^\s/`$;|\"']|\$(?!\()){1,512})@"
_SHAPES = (
    (
        ("private key",),
        r"-----BEGIN [A-Z ]{0,32}PRIVATE KEY(?: BLOCK)?-----"
        r"((?:(?:\s|\\[rn]){1,16}\+?(?:[A-Za-z0-9+/=]{16,}+|[A-Za-z0-9+/=]{1,15}+(?=(?:\s|\\[rn]|\+){1,16}-----END)"
        r"|(?:Proc-Type|DEK-Info): [\w,-]++))+)",
    ),
    (
        ("authorization",),
        rf"(?i)authorization[\"']?[ \t]{{0,8}}[:=][ \t]{{0,8}}[\"']?(?>(?:[a-z]{{3,12}} )?)({_BARE}++)",
    ),
    (("bearer ",), r"(?i)bearer ([\w.~+/=-]{16,}+)"),
    (("cookie:",), rf"(?i)cookie: ?({_BARE}++(?:; ?[\w-]{{1,64}}+={_BARE}++)*)"),
    (("://",), _URL_PASSWORD),
    (("sk-", "xox", "glpat-", "pypi-"), r"\b((?:sk|xox[abeprs]|glpat|pypi(?=-AgE))-[\w-]{16,}+)"),
    (("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), r"\b((?:gh[pousr]|github_pat)_\w{20,}+)"),
    (("k_live_", "k_test_", "hf_", "npm_"), r"\b((?:[sr]k_(?:live|test)|hf|npm)_[A-Za-z0-9]{20,}+)"),
    (("akia", "asia", "aiza"), r"\b(A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35})"),
    (("eyj",), r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)"),
    (_NAME_HINTS, rf"(?i){_NAMED}(?:=|[\"']?(?::[ \t]{{0,8}}+|[ \t]{{1,8}}+=[ \t]{{1,8}}+)){_VALUE}"),
    (_NAME_HINTS, rf"(?i)--{_NAMED} (?!-){_VALUE}"),
    (("_key=", "_pass=", "_pwd="), rf"_(?:KEY|PASS|PWD)={_VALUE}"),
)


class Redactor:
    """Hides the secrets that it was told of and, in records, whatever looks like one."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms: list[str] = []
        self._byte_forms: list[bytes] = []
        self._recent: dict[str, str] = {}  # most short texts of a record, such as its names, are the last one's too
        for secret in secrets:
            self.add(secret)

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> Self:
        """Know the values of variables with secret-looking names, and the password of any URL."""
        redactor = cls()
        for name, raw in environ.items():
            value = raw.strip()
            if len(value) >= SHORTEST and _is_secret_variable(name) and not _is_plain(value):
                redactor.add(value)
            if "://" in value and "@" in value:
                for password in re.findall(_URL_PASSWORD, value):
                    # A stock password such as "postgres" is a word that tool output needs.
                    if len(password) >= SHORTEST and value.count(password) == 1:
                        redactor.add(password)
        return redactor

    def add(self, secret: str) -> None:
        secret = secret.strip()
        for form in (*_forms(secret), *_forms(_password_in(secret))):
            if form not in self._forms:
                self._forms.append(form)
                self._byte_forms.append(_encode(form))
        self._recent = {}  # not cleared, since another thread may be about to add a text that it saw before this

    def text(self, text: str) -> str:
        """Hide known secrets, plain or encoded."""
        self._learn()
        return self._text(text)

    def _learn(self) -> None:
        """For a subclass that has a source of further secrets."""

    def _text(self, text: str) -> str:
        return _hide(text, self._forms, MASK, 0, len(text))[0]

    def stream(self) -> "Stream":
        self._learn()
        return Stream(self._byte_forms)

    def record(self, value: object) -> Any:
        """Turn any value into strict JSON data, hiding known secrets and the usual shapes of unknown ones."""
        self._learn()
        return self._record(value, MAX_DEPTH)

    def _remember(self, text: str) -> str:
        recent = self._recent
        if len(recent) >= _REMEMBERED:
            recent.clear()
        clean = recent[text] = well_formed(_hide_shapes(self._text(text)))
        return clean

    def _record(self, value: object, depth: int) -> Any:
        if type(value) is str and len(value) <= _REMEMBERED_LENGTH:
            return self._recent.get(value) or self._remember(value)
        if isinstance(value, str):
            return well_formed(_hide_shapes(self._text(value)))
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int):
            return value if value.bit_length() <= 1024 else hex(value)  # Python will not print or parse a huge one
        if isinstance(value, float):
            return value if math.isfinite(value) else str(value)
        if depth == 0:
            return "[nested too deeply]"
        if isinstance(value, _COLLECTIONS):
            return [self._record(item, depth - 1) for item in value]
        if type(value) is dict or isinstance(value, Mapping):
            return self._fields(value, depth)
        return self._record(os.fsdecode(value) if isinstance(value, bytes) else str(value), depth)

    def _fields(self, fields: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        known = self._recent.get
        for key, item in fields.items():
            name = known(key := str(key)) or self._record(key, depth)
            if isinstance(item, str) and item and _is_secret_field(name):
                clean = MASK
            else:
                clean = (type(item) is str and known(item)) or self._record(item, depth - 1)
            while name in result:  # two keys may differ only in what was hidden
                name += f"#{len(result)}"
            result[name] = clean
        return result


class Stream:
    """`Redactor.text` for bytes that arrive in chunks. The result does not depend on where the chunks end."""

    def __init__(self, forms: list[bytes]) -> None:
        self._forms = forms
        self._held = b""
        self._hidden = 0  # how many of the held bytes lie under a mask that was already sent

    def feed(self, chunk: bytes) -> bytes:
        data = self._held + chunk
        return self._release(data, min((_unfinished(data, form) for form in self._forms), default=len(data)))

    def flush(self) -> bytes:
        return self._release(self._held, len(self._held))

    def _release(self, data: bytes, stop: int) -> bytes:
        released, end = _hide(data, self._forms, MASK.encode(), self._hidden, stop)
        self._held, self._hidden = data[stop:], max(0, end - stop)
        return released


def _unfinished(data: bytes, form: bytes) -> int:
    """Find the first place from which more bytes could complete `form`."""
    at = data.find(form[0], max(0, len(data) - len(form) + 1))
    while at >= 0 and not form.startswith(data[at:]):
        at = data.find(form[0], at + 1)
    return at if at >= 0 else len(data)


def _hide(data: AnyStr, forms: list[AnyStr], mask: AnyStr, done: int, stop: int) -> tuple[AnyStr, int]:
    """Return `data[done:stop]` masked, and where the last mask ends. Secrets that overlap share one mask."""
    spans = []
    for form in forms:
        at = data.find(form)
        while 0 <= at < stop:
            spans.append((at, at + len(form)))
            at = data.find(form, at + 1)
    if not spans:
        return data[done:stop], done
    parts: list[AnyStr] = []
    for start, end in sorted(spans):
        if start >= done:
            parts += data[done:start], mask
        done = max(done, end)
    parts.append(data[done:stop])
    return mask[:0].join(parts), done


def _hide_shapes(text: str) -> str:
    if len(text) < SHORTEST:
        return text
    lower = text.lower()
    for hints, pattern in _SHAPES:
        for hint in hints:
            if hint in lower:
                text = re.sub(pattern, _hide_group, text)
                break
    return text


def _hide_group(found: re.Match[str]) -> str:
    return found.string[found.start() : found.start(1)] + MASK + found.string[found.end(1) : found.end()]


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")


def _password_in(secret: str) -> str:
    """The second half of a Basic login, plain or encoded: a server that echoes one may echo that half alone."""
    if ":" not in secret:
        try:
            secret = binascii.a2b_base64(secret, strict_mode=True).decode()
        except ValueError:
            return ""
    user, _, password = secret.partition(":")
    is_login = secret.isprintable() and re.fullmatch(r"[\w.@+-]*", user) and not password.startswith("//")
    return password.strip() if is_login and len(password.strip()) >= SHORTEST else ""


def _forms(secret: str) -> list[str]:
    if not secret:
        return []
    raw = _encode(secret)
    in_json = json.dumps(secret)[1:-1]
    encoded = [in_json, in_json.replace("/", "\\/")]
    for kept in (b"-._~", b"-._~/", b"-._~!*'()"):  # the usual URL encoders differ in what they leave alone
        for escape in ("%{:02X}", "%{:02x}"):
            quoted = "".join(
                chr(byte) if bytes([byte]).isalnum() or byte in kept else escape.format(byte) for byte in raw
            )
            encoded += quoted, quoted.replace("%20", "+")
    # So do JSON and HTML encoders: those of Go, Gson and .NET, and one that escapes all that it can.
    for escaped in ("<>&", "<>&='", "<>&+'`\"", "".join(each for each in secret if not each.isalnum())):
        for escape in ("\\u{:04x}", "\\u{:04X}", "&#{};", "&#x{:x};", "&#x{:X};"):
            encoded.append("".join(escape.format(ord(each)) if each in escaped else each for each in secret))
    # Any other escaping leaves letters and digits alone, and without its longest run of those a secret is useless.
    if re.search(r"[^\w.~-]", secret):
        run = max(re.findall("[A-Za-z0-9]*", secret), key=len)
        encoded += [run] if len(run) >= 16 and not run.isalpha() else []
    # Inside a longer base64 text (user:password), the secret starts at one of three offsets. The characters at
    # its edges mix with its neighbours, so they are left off.
    in_base64 = [binascii.b2a_base64(raw, newline=False)]
    for offset in range(3):
        whole = binascii.b2a_base64(bytes(offset) + raw)
        in_base64.append(whole[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6])
    for form in map(bytes.decode, in_base64):
        encoded += form, form.replace("+", "-").replace("/", "_")
    return [secret, *(form for form in encoded if len(form) >= SHORTEST)]


@lru_cache(maxsize=256)
def _is_secret_field(name: str) -> bool:
    return name.lower().replace("_", "").replace("-", "").endswith(_SECRET_ENDINGS)


def _is_secret_variable(name: str) -> bool:
    if name == "PWD" or name.startswith("GIT_CONFIG_KEY_"):
        return False
    words = name.lower().rstrip("0123456789_").replace("-", "_").split("_")
    if words[-1] in _HARMLESS_LAST_WORDS:
        return False
    return (
        words[-1] in _SECRET_LAST_WORDS
        or _is_secret_field(words[-1])
        or any(word in _SECRET_WORDS for word in words)
        or "_api_key_" in name.lower()
    )


def _is_plain(value: str) -> bool:
    if value.lower() in _FLAGS or value.startswith(("~/", "./", "../")):
        return True
    if value.startswith("/"):  # a base64 secret can start with a slash too
        first = value.split("/")[1]
        return value.islower() or (bool(first) and os.path.exists(f"/{first}"))
    return len(value) < 16 and value.lstrip("-").replace(".", "", 1).isdigit()
