"""What symheap raises."""

import builtins
from collections.abc import Iterable, Mapping
from types import MappingProxyType


class Error(RuntimeError):
    """The base of symheap's errors.

    `ranks` are those at fault, counted within the world: the ones that died, disagreed, were
    waited for or failed. A failure reaches the other ranks unchanged.
    """

    __module__ = "symheap"
    ranks: tuple[int, ...]

    def __init__(self, message: str, ranks: Iterable[int] = ()) -> None:
        super().__init__(message)
        self.ranks = tuple(ranks)


class SettingError(Error, ValueError):
    """A setting or an environment variable makes no sense."""


class UnavailableError(Error):
    """A driver, link or instruction set that was asked for by name cannot be used."""


class ArgumentError(Error, ValueError):
    """A call was refused before it changed anything."""


class MismatchError(Error):
    """Two ranks passed different `values` for a `field` of one collective call."""

    field: str
    values: tuple[str, str]


class TimeoutError(Error, builtins.TimeoutError):
    """A wait for `ranks` reached its deadline.

    For the first few of them, `last_seen` has the call in which each was last seen, in words.
    """

    last_seen: Mapping[int, str] = MappingProxyType({})


class DiedError(Error):
    """A rank's process ended, or its host was cut off, while others needed it."""


class LeftError(Error):
    """A rank dropped a team that others were still using."""


class AbortedError(Error):
    """A rank aborted the team."""


class InterruptedError(Error):
    """A signal, such as Ctrl-C, ended a rank's part in a collective call."""


class ExcludedError(Error):
    """The other members have shrunk the team without this rank."""


class MinorityError(Error):
    """Too few members are in touch to shrink past the silent `ranks`, which might do the same."""


class OutOfMemoryError(Error, MemoryError):
    """The heap has no room for an allocation."""


class SystemError(Error):
    """The operating system, a driver or a link failed."""


class ForkedError(Error):
    """A child process used a world that it inherited."""


class QuarantinedError(Error):
    """A buffer was the output of a call that failed, so a peer might still write to it."""


# Tracebacks and pickles use the names that programs do.
for _class in Error.__subclasses__():
    _class.__module__ = Error.__module__
