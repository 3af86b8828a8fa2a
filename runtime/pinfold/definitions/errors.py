"""Why a definition is refused. Scripts match on the codes, so none ever changes its meaning."""

from enum import StrEnum

from pinfold.base.errors import ConfigError
from pinfold.base.text import one_line


class Code(StrEnum):
    UNREADABLE = "E101"
    SYNTAX = "E102"
    SCHEMA_VERSION = "E103"
    UNKNOWN_KEY = "E104"
    BAD_VALUE = "E105"
    MISSING_KEY = "E106"
    MISPLACED_KEY = "E107"
    UNKNOWN_TOOL = "E108"
    BAD_POLICY = "E109"
    BAD_RESULT = "E110"
    BAD_TREE = "E111"
    NOT_FOUND = "E201"
    CYCLE = "E202"
    SHADOWS = "E203"
    MOUNT_REFUSED = "E204"
    REGAINS_TOOL = "E301"
    REGAINS_PATH = "E302"
    REGAINS_HOST = "E303"
    REGAINS_COMMAND = "E304"
    REGAINS_BUDGET = "E305"
    REGAINS_DEPTH = "E306"
    REGAINS_ROLE = "E307"
    REGAINS_TREE = "E308"
    REGAINS_KNOWLEDGE = "E309"
    REGAINS_OTHER = "E310"
    UNDECIDED = "E311"


class DefinitionError(ConfigError):
    """`line` is 0 where there is no text to point into."""

    def __init__(self, file: str, line: int, code: Code, problem: str) -> None:
        problem = one_line(problem)  # it may quote a key or a path
        super().__init__(one_line(f"{file}:{line}: {code} {problem}" if line else f"{file}: {code} {problem}"))
        self.file, self.line, self.code, self.problem = file, line, code.value, problem
