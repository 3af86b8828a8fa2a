"""An MCP server's authority: its session's at every moment, less all that its declaration leaves out."""

from pinfold.base.bounds import Bounds
from pinfold.base.tool_names import covers
from pinfold.gate.governance import Governance
from pinfold.settings import locations
from pinfold.settings.mcp_servers import Server
from pinfold_authority.authority import Authority, derive
from pinfold_authority.verdicts import Decision, Verdict
from pinfold_sandbox.scratch import Scratch
from pinfold_sandbox.survey import Setting


def forbidding(authority: Authority, server: str) -> Decision | None:
    """Every layer that has `[mcp] servers` must list the server."""
    for layer, demands in authority.demands:
        if demands.mcp_servers is not None and not covers(demands.mcp_servers, server):
            reason = "the server is not among those that may start"
            return Decision(Verdict.DENY, "mcp.servers", layer, reason, "tool", f"mcp.{server}")
    return None


class ServerGovernance(Governance):
    def __init__(self, above: Governance, server: Server) -> None:
        self._above, self._server, self._followed = above, server, above.bounds
        # In the session's own home, the agent could leave start-up files for the server to run.
        self._own_scratch = Scratch(str(locations.state_path()), above.workspace, f"mcp-{server.name}")
        bounds = self._bounds()
        super().__init__(above.workspace, above.policies, environ=above.environ, earlier=above.earlier, bounds=bounds)

    def setting(self) -> Setting:
        if self._followed is not self._above.bounds:  # the mode changed
            self.rebind(self._bounds())
            self._followed = self._above.bounds
        return super().setting()

    def follow_taint(self) -> None:
        """Apart from `setting`, since a call is not bound by the taint that its own result is about to bring."""
        for source in self._above.taint:
            if source not in self.taint:
                self.take_in(source)

    def _bounds(self) -> Bounds:
        above, name = self._above.bounds, f"the declaration of the MCP server {self._server.name}"
        while name in above.ceilings:
            name += "'"
        return above._replace(ceilings={**above.ceilings, name: self._server.ceiling()}, trees=())

    def _derive(self) -> Setting:
        self.scratch = self._own_scratch
        setting = super()._derive()
        return setting._replace(environment=tuple(sorted({**dict(setting.environment), **self._server.env}.items())))

    def _held_to_earlier(self, authority: Authority) -> Authority:
        """No ceiling can leave out a credential, but grants that lack it can."""
        authority, declared = super()._held_to_earlier(authority), self._server.credentials
        if all(each.secret in declared for each in authority.credentials):
            return authority
        self._above.setting()
        grants = [
            grant._replace(credentials=tuple(each for each in grant.credentials if each.secret in declared))
            for grant in self._above.layers.grants
        ]
        return authority.narrow(derive(authority.facts, grants, ()))

    def _is_held_from_writing(self, authority: Authority) -> bool:
        """The home lasts whenever the session's does, so that `npx` and `uvx` keep their caches."""
        return self._above._is_held_from_writing(self._above.authority)
