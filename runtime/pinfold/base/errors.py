"""Errors that reach the user. Each message is one line: what happened, what caused it, and what to do next."""


class PinfoldError(Exception):
    """Pinfold could not do what was asked."""

    exit_code = 1


class ConfigError(PinfoldError):
    """A policy, configuration file or option is wrong."""

    exit_code = 2


class AuditError(PinfoldError):
    """The audit log cannot be written or read, or does not verify."""


class ProviderError(PinfoldError):
    """The model's server failed for good: retries are spent, or would not help."""


class ToolError(Exception):
    """A tool call failed in an ordinary way. The message goes to whoever made it."""
