"""The base of every tool whose arguments come from a model or a library user."""

from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, BaseModel, ConfigDict

from pinfold.base.supplied import Traits
from pinfold.tools.call import Bench, Effect, Outcome, Preview, Touch
from pinfold_authority.authority import Authority

MAX_FILE = 32 << 20  # bytes that a file tool will write or edit


def _encodable(text: str) -> str:
    if len(text) > MAX_FILE:
        raise ValueError(f"is longer than {MAX_FILE >> 20} MiB")
    try:
        text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise ValueError("holds half of a surrogate pair") from None
    return text


def _passable(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character")
    return text


Text = Annotated[str, AfterValidator(_encodable)]
Word = Annotated[Text, AfterValidator(_passable)]  # fit to be a program's argument


class Tool(BaseModel):
    """A subclass's docstring and fields are what the model is told of the tool."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    name: ClassVar[str]
    effect: ClassVar[Effect]
    traits: ClassVar[Traits] = Traits()

    @classmethod
    def particulars(cls, authority: Authority) -> str | None:
        """What to add to the description under this authority, or None not to offer the tool."""
        return ""

    def bind(self, authority: Authority) -> Self:
        """Settle what the call means on this host, before it is shown or judged. Raises ValueError."""
        return self

    @classmethod
    def binds(cls) -> bool:
        return cls.bind is not Tool.bind

    def arguments(self) -> dict[str, object]:
        given = self.model_fields_set
        return {name: value for name, value in self.__dict__.items() if name in given}

    def touches(self) -> Sequence[Touch]:
        return ()

    def show(self, preview: Callable[[str], Preview]) -> str:
        return "\n".join(f"{name}: {value}" for name, value in self.arguments().items())

    async def run(self, bench: Bench) -> Outcome:
        raise NotImplementedError
