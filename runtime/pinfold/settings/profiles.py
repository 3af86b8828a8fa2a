"""What `pinfold sandbox --profile` sets up for another maker's agent: its API host, its key and its settings."""

import json
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from pinfold.base.errors import ConfigError
from pinfold_authority.hosts import Endpoint, locality
from pinfold_sandbox.places import PRIVATE_HOME

Pairs = tuple[tuple[str, str], ...]


class Profile(NamedTuple):
    name: str
    policy: str  # the text of a grant
    variables: Pairs  # set inside
    secrets: dict[str, str]  # the value of each secret that the grant names
    home_files: Pairs  # paths in the profile's home, each written only if it is absent

    def __repr__(self) -> str:
        return f"Profile({self.name!r}, ...)"  # the key must not turn up in a traceback


def _claude(url: str) -> tuple[Pairs, Pairs]:
    variables = (
        ("ANTHROPIC_BASE_URL", url),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL", "1"),
    )
    # Its first-run screens need hosts that are closed. It remembers a key that was accepted by its last 20 characters.
    accepted = {"approved": ["pinfold-placeholder-anthropic"[-20:]], "rejected": []}
    state = {"hasCompletedOnboarding": True, "customApiKeyResponses": accepted}
    return variables, ((".claude.json", json.dumps(state) + "\n"),)


_CODEX_CONFIG = """\
model_provider = "pinfold"
# Codex's own sandbox cannot start inside Pinfold's, which confines Codex and all that it runs.
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false

[analytics]
enabled = false

[feedback]
enabled = false

# Each calls hosts other than the API's. The daemon also copies the whole installation into the home.
[features]
daemon_auto_start = false
daemon_updates = false
apps = false
plugins = false

# Unlike the built-in provider, this one needs no login and uses no WebSocket.
[model_providers.pinfold]
name = "OpenAI through Pinfold"
base_url = {url}
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""


def _codex(url: str) -> tuple[Pairs, Pairs]:
    # Codex takes its URL from this file alone, and the file is never rewritten, so each URL gets a folder.
    folder = ".codex" if url == _AGENTS["codex"].url else f".codex-{sha256(url.encode()).hexdigest()[:12]}"
    config = _CODEX_CONFIG.format(url=json.dumps(url))
    return (("CODEX_HOME", f"{PRIVATE_HOME}/{folder}"),), ((f"{folder}/config.toml", config),)


class _Agent(NamedTuple):
    secret: str  # in capitals, it also starts the names of the usual variables
    url: str
    header: str
    format: str
    furnish: Callable[[str], tuple[Pairs, Pairs]]


_AGENTS = {
    "claude": _Agent("anthropic", "https://api.anthropic.com", "x-api-key", "{}", _claude),
    "codex": _Agent("openai", "https://api.openai.com/v1", "Authorization", "Bearer {}", _codex),
}
PROFILES = tuple(_AGENTS)


def checked_server(url: str) -> tuple[str, Endpoint]:
    """The URL as the agent is to use it, and where it leads. Raises ValueError, which never quotes a password."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ValueError("it is not a URL; write it as in https://example.org/v1") from None
    if parts.scheme not in ("http", "https") or "@" in url or "\\" in url or parts.query or parts.fragment:
        raise ValueError("it must be an http or https URL with no user name, password or query")
    endpoint = Endpoint.parse(f"{parts.scheme}://{parts.netloc}")
    if endpoint.address:  # `localhost` too, since loopback opens only by address
        endpoint = endpoint._replace(name=None)
    if parts.scheme == "http" and not (endpoint.address and locality(endpoint.address) == "loopback"):
        raise ValueError("the key is not sent over plain http to another machine; use https")
    host = endpoint.text.removesuffix(":443" if parts.scheme == "https" else ":80")
    path = quote(parts.path.rstrip("/"), "%/:!$&'()*+,;=", errors="surrogateescape")
    return f"{parts.scheme}://{host}{path}", endpoint


def load_profile(name: str, environ: Mapping[str, str], secrets: Mapping[str, str]) -> Profile:
    """`secrets` are the stored ones, which come before the usual key variable."""
    if name not in _AGENTS:
        raise ConfigError(f"there is no profile {name!r}; choose {' or '.join(PROFILES)}")
    agent = _AGENTS[name]
    key_variable, url_variable = f"{agent.secret.upper()}_API_KEY", f"{agent.secret.upper()}_BASE_URL"
    key = secrets.get(agent.secret, "").strip() or environ.get(key_variable, "").strip()
    if not key:
        raise ConfigError(
            f"the {name} profile needs an API key; store one with `pinfold secret set {agent.secret}`, "
            f"or set {key_variable}"
        )
    try:
        url, endpoint = checked_server(environ.get(url_variable, "").strip() or agent.url)
    except ValueError as error:
        raise ConfigError(f"{url_variable} cannot be used: {error}") from None
    # Codex fetches announcements at each start, with no switch. A question about that would take over its screen.
    policy = (
        f'[net]\ndefault = "deny"\nallow = ["{endpoint.text}"]\n\n'
        f'[[credential]]\nsecret = "{agent.secret}"\nhost = "{endpoint.text}"\n'
        f'header = "{agent.header}"\nformat = "{agent.format}"\nenv = "{key_variable}"\n'
    )
    variables, home_files = agent.furnish(url)
    return Profile(name, policy, variables, {agent.secret: key}, home_files)
