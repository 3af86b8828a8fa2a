"""Derive a workspace's authority from its policy files and the host, afresh whenever either changes."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from pinfold.base.bounds import Bounds
from pinfold.base.errors import ConfigError
from pinfold.settings import locations
from pinfold.settings.policy_files import Layers, load_layers, parse_file
from pinfold_authority.authority import Authority, derive
from pinfold_authority.facts import Facts
from pinfold_authority.paths import within
from pinfold_authority.policy import Policy
from pinfold_authority.verdicts import Verdict
from pinfold_sandbox import bubblewrap, furnishings, trust
from pinfold_sandbox.devices import Devices, survey_devices
from pinfold_sandbox.git import layout
from pinfold_sandbox.places import CERTIFICATES, OUTPUT, OWN, PRIVATE_HOME
from pinfold_sandbox.plan import Mount
from pinfold_sandbox.scratch import Scratch
from pinfold_sandbox.survey import Setting
from pinfold_sandbox.system import survey_system
from pinfold_sandbox.toolchains import installation
from pinfold_sandbox.view import View, kept_at

if TYPE_CHECKING:
    from pinfold.settings.profiles import Profile
    from pinfold_sandbox.egress.certificates import SessionCA
    from pinfold_sandbox.staging.stage import Stage

_THEN = " at submission"
# Named singly, since each may be a link to elsewhere.
_USER_FILES = ("config", "policy", "mcp", "search", "trees", "fleet")


def _checked_workspace(workspace: str | os.PathLike[str]) -> str:
    path = os.path.realpath(workspace)
    if not os.path.isdir(path):
        raise ConfigError(f"the workspace {path} is not a folder; name one that exists")
    closed = ("/proc", "/sys", "/dev", OWN, str(locations.state_path()))
    if path == "/" or any(within(path, folder) for folder in closed):
        raise ConfigError(f"{path} cannot be a workspace; change to a project's folder, or name one with -C")
    return path


class PolicyTexts(TypedDict):
    """Every layer as it stood at one moment, by name. Stored, it can only narrow."""

    grants: dict[str, str]
    ceilings: dict[str, str]


class _Consulted(dict[str, str]):
    """Variables, and which of them were looked up."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        super().__init__(variables)
        self.names = {"PATH"}

    def get(self, name: str, default: Any = None, /) -> Any:
        self.names.add(name)
        return super().get(name, default)


class Governance:
    """Making one writes nothing and starts nothing, so it also serves to explain a verdict."""

    layers: Layers
    policy_digest: str

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        policies: Sequence[Path],
        profile: str | None = None,
        *,
        environ: Mapping[str, str] | None = None,
        earlier: Sequence[PolicyTexts] = (),
        bounds: Bounds | None = None,
    ) -> None:
        """`environ` stands in for this process's variables. Authority is never wider than under any of `earlier`."""
        self.earlier = tuple(earlier)
        self.bounds = bounds or Bounds()
        self.taint: tuple[str, ...] = ()
        self.workspace = _checked_workspace(workspace)
        self.policies = tuple(Path(os.path.abspath(path)) for path in policies)
        self.scratch = Scratch(str(locations.state_path()), self.workspace, profile or "")
        self.stage: Stage | None = None
        self._owns_stage = True
        self.staged_changes = 0
        self._home = str(locations.home())
        self._environ = _Consulted(os.environ if environ is None else environ)
        self.profile = _load_profile(profile, self._environ) if profile else None
        self._system = survey_system(self.workspace, self._home, self._environ)
        self._config = (str(locations.config_dir()), str(locations.HOST_CONFIG))
        keys = os.environ.get("CREDENTIALS_DIRECTORY", "")  # where systemd puts a service's keys
        self._sealed = (str(locations.state_path()), *locations.HOST_STATE, *([keys] if keys.startswith("/") else []))
        self.installed = installation()
        self._frozen = (*self.installed, *self._config, *(f"{self._config[0]}/{n}.toml" for n in _USER_FILES))
        self._first_controls: tuple[str, ...] | None = None
        self._setting = self._derive()
        self._reserved: Setting | None = None

    def setting(self) -> Setting:
        """The same object for as long as nothing has changed. A policy that no longer loads stops every call."""
        if self.layers.stale() or self._git.stale():
            self._setting = self._derive()
        return self._setting

    @property
    def authority(self) -> Authority:
        return self.setting().authority

    def resolve(self, path: str) -> str:
        return self._setting.view.resolve(path)

    def may_change(self, path: str) -> bool:
        """Whether agents can write a path of the host's, now or once their stage is applied."""
        real = os.path.realpath(path)
        if within(path, self.workspace) or within(real, self.workspace):
            return True
        verdict = self._setting.authority.judge_path("write", path, real, self.resolve).verdict
        return verdict is Verdict.ALLOW and self._setting.view.on_host(real) == real

    @property
    def environ(self) -> Mapping[str, str]:
        return self._environ

    def variables_in_use(self) -> dict[str, str]:
        """Those that enter the sandbox or shape it, as a toolchain manager's do."""
        inside = set(self.setting().environment)
        return {
            name: value
            for name, value in self._environ.items()
            if name in self._environ.names or (name, value) in inside
        }

    def policy_texts(self) -> list[PolicyTexts]:
        """What holds another session to this one's authority, when given as its `earlier`."""
        self.setting()
        texts = self.layers.texts
        now = PolicyTexts(
            grants={each.name: texts[each.name] for each in self.layers.grants},
            ceilings={each.name: texts[each.name] for each in self.layers.ceilings},
        )
        return [*(each for each in self.earlier if each != now), now]

    def reserve_config_folders(self) -> None:
        """A missing folder cannot be mounted read-only, so a command that may write beside it could make it."""
        reserved, self._reserved = self._reserved, self._setting
        for folder in self._config if reserved is not self._setting else ():
            if not os.path.lexists(folder):
                above = os.path.dirname(folder)
                if self.authority.judge_path("write", above, self.resolve(above), self.resolve).verdict == "allow":
                    _reserve(folder)

    @cached_property
    def certificates(self) -> "SessionCA":
        from pinfold_sandbox.egress.certificates import SessionCA

        return SessionCA()

    def take_in(self, source: str) -> None:
        """Note outside content. The first narrows authority for good."""
        self.taint += (source,)
        if len(self.taint) == 1:
            self._setting = self._derive()

    def rebind(self, bounds: Bounds) -> None:
        """Hold the session to other bounds from its next call on."""
        before, self.bounds = self.bounds, bounds
        try:
            self._setting = self._derive()
        except BaseException:
            self.bounds = before
            raise

    def join_stage(self, stage: "Stage") -> None:
        """Write to a stage that another session holds open."""
        self.stage, self._owns_stage = stage, False
        self._setting = self._derive()

    def begin_staging(self, session_id: str) -> None:
        from pinfold_sandbox.staging.stage import Stage

        self.stage = Stage.open(
            str(locations.state_dir()), self.workspace, session_id, bubblewrap.find([self.workspace])
        )
        self._setting = self._derive()

    def end_staging(self) -> None:
        if stage := self.stage:
            self.stage = None
            self.staged_changes = stage.close() if self._owns_stage else 0

    def _derive(self) -> Setting:
        ceilings = {**self.bounds.ceilings, **self._tree_ceilings()}
        layers = _with_ceilings(load_layers(Path(self.workspace), self.policies), ceilings)
        try:
            git, identity = layout.survey(self.workspace, self._home), layout.identity(self.workspace, self._home)
        except layout.LayoutError as error:
            raise ConfigError(str(error)) from None
        facts = Facts(
            workspace=self.workspace,
            home=self._home,
            private_home=PRIVATE_HOME,
            system=(*self._system.readable, OUTPUT, *furnishings.ETC_FILES),
            git_folders=git.folders,
            git_controls=self._without_new_worktrees(git.controls),
            sealed=self._sealed,
            frozen=(*self._frozen, *layers.files, *self.bounds.frozen),
            trees=tuple((tree.at, tree.writable) for tree in self.bounds.trees),
        )
        grants = layers.grants
        if self.profile:
            name = f"profile {self.profile.name}"
            grants += (parse_file(self.profile.policy, Path(name)),)
            layers = layers._replace(digests={**layers.digests, name: _sha256(self.profile.policy)})
        authority = self._held_to_earlier(derive(facts, grants, layers.ceilings))
        devices = survey_devices(authority, self._environ)
        if devices.readable:  # as part of the system, so that read rules bind them too
            authority = derive(facts._replace(system=(*facts.system, *devices.readable)), grants, layers.ceilings)
            authority = self._held_to_earlier(authority)
        for texts in self.earlier:
            then = {**texts["grants"], **texts["ceilings"]}
            changed = {name + _THEN: _sha256(text) for name, text in then.items() if layers.texts.get(name) != text}
            layers = layers._replace(digests={**layers.digests, **changed})
        if self.taint:
            authority = authority.after_taint()
        setting = self._furnish(authority, grants, devices, identity)
        self.layers, self._git = layers, git
        self.policy_digest = _sha256(ascii(sorted(layers.digests.items())))
        return setting

    def _tree_ceilings(self) -> dict[str, str]:
        """People run git in a tree's folder on the host, and no stage holds back a write to a tree."""
        writable = [tree.at for tree in self.bounds.trees if tree.writable]
        rules = [(f"{at}/**/.git", "git on the host would run what is written there") for at in writable]
        if self.stage:
            rules += ((at, "a write to a tree is not staged, and takes effect at once") for at in writable)
        name, listed = "file trees", ", ".join(f'{{match = {json.dumps(m)}, reason = "{why}"}}' for m, why in rules)
        while name in self.bounds.ceilings:
            name += "'"
        return {name: f"write.ask = [{listed}]\n"} if rules else {}

    def _held_to_earlier(self, authority: Authority) -> Authority:
        for texts in self.earlier:
            grants = [parse_file(text, Path(name + _THEN)) for name, text in texts["grants"].items()]
            ceilings = [parse_file(text, Path(name + _THEN), ceiling=True) for name, text in texts["ceilings"].items()]
            authority = authority.narrow(derive(authority.facts, grants, ceilings))
        return authority

    def _without_new_worktrees(self, controls: tuple[str, ...]) -> tuple[str, ...]:
        """A worktree that the session added is left to the guard, since mounts would keep it from being removed."""
        first = self._first_controls = controls if self._first_controls is None else self._first_controls
        return tuple(
            each for each in controls if each in first or not ("/worktrees/" in each or each.endswith("/.git"))
        )

    def _is_held_from_writing(self, authority: Authority) -> bool:
        """Such a session could otherwise leave a start-up file in the home, for one with more rights to run."""
        if self.bounds.read_only or not self.bounds.ceilings:
            return self.bounds.read_only
        return authority.judge_path("write", self.workspace, self.workspace, str).verdict == "deny"

    def _furnish(self, authority: Authority, grants: Sequence[Policy], devices: Devices, git_identity: str) -> Setting:
        self.scratch.choose_home(lasting=not self._is_held_from_writing(authority))
        overlaid: dict[str, Callable[[str], str]] = {self.workspace: self.stage.locate} if self.stage else {}
        overlaid |= {at: kept_at(at, outside) for at, outside in self.scratch.private.items() if at != self.workspace}
        overlaid |= {tree.at: kept_at(tree.at, tree.folder) for tree in self.bounds.trees}
        port = furnishings.proxy_port(authority.loopback_ports())
        own_trust = bool(authority.credentials or self._environ.get("SSL_CERT_FILE"))
        # Every JVM announces its options on standard error, so they are set only where it could use them.
        for_java = any(rule.kind == "net" and rule.verdict != "deny" for grant in grants for rule in grant.rules)
        ours = {
            **dict(devices.variables),
            **dict(self.profile.variables if self.profile else ()),
            **{each.env: f"pinfold-placeholder-{each.secret}" for each in authority.credentials if each.env},
            **furnishings.proxy_variables(port, for_java=for_java),
            **(trust.variables() if own_trust else {}),
        }

        @cache
        def extras() -> list[Mount]:
            mounts = [*furnishings.texts(git_identity), *(Mount("device", node, node) for node in devices.nodes)]
            mounts += (Mount("link", path, target) for path, target in devices.links)
            if own_trust:
                pem = self.certificates.pem if authority.credentials else ""
                mounts.append(Mount("text", CERTIFICATES, trust.host_bundle(self._environ) + os.fsdecode(pem)))
            return mounts

        return Setting(
            authority=authority,
            view=View(overlaid, authority.hosted_tmp),
            system=self._system,
            environment=furnishings.environment(
                self.workspace, self._system, self._environ, authority.passed_variables, ours
            ),
            extras=extras,
            home_files=(*self._system.home_files, *(self.profile.home_files if self.profile else ())),
            proxy_port=port,
            stage=self.stage,
        )


def _with_ceilings(layers: Layers, texts: Mapping[str, str]) -> Layers:
    return layers._replace(
        ceilings=(*layers.ceilings, *(parse_file(text, Path(name), ceiling=True) for name, text in texts.items())),
        digests={**layers.digests, **{name: _sha256(text) for name, text in texts.items()}},
        texts={**layers.texts, **texts},
    )


def _reserve(folder: str) -> None:
    try:
        os.makedirs(folder, 0o755, exist_ok=True)
    except OSError:
        # A command has no more rights than we have, except to change the mode of a folder that this account owns.
        existing = next(filter(os.path.exists, Path(folder).parents))
        if existing.stat().st_uid == os.geteuid() and not os.statvfs(existing).f_flag & os.ST_RDONLY:
            raise


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _load_profile(name: str, environ: Mapping[str, str]) -> "Profile":
    from pinfold.settings.profiles import load_profile
    from pinfold.settings.secrets import load_secrets

    return load_profile(name, environ, load_secrets())
