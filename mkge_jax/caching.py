"""Values that are worked out when they are first needed."""

import operator
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class once(Generic[Value]):
    """`functools.cached_property` without the lock that, before Python 3.12, all instances of a class share."""

    def __init__(self, compute: Callable[[Any], Value]):
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


class Derived:
    """Costly values of a frozen dataclass, which keeps this in a field `derived`.

    `dataclasses.replace` hands the field on, and `inherited` then keeps the values whose sources are unchanged.
    """

    def __init__(self) -> None:
        self._entries: dict[str, tuple[tuple[str, ...], tuple, Any]] = {}

    def inherited(self, instance: Any) -> "Derived":
        kept = Derived()
        for name, entry in list(self._entries.items()):
            if all(map(operator.is_, _read(instance, entry[0]), entry[1])):
                kept._entries[name] = entry
        return kept


class derived(Generic[Value]):
    """A property that depends on nothing but the attributes `sources`, such as `graph.train`. See `Derived`."""

    def __init__(self, sources: tuple[str, ...], compute: Callable[[Any], Value]):
        self._sources, self._compute, self.__doc__ = sources, compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        if self._compute.__name__ not in instance.derived._entries:
            self.give(instance, self._compute(instance))
        return instance.derived._entries[self._compute.__name__][2]

    def give(self, instance: Any, value: Value) -> None:
        """For a value that is at hand already."""
        instance.derived._entries[self._compute.__name__] = self._sources, _read(instance, self._sources), value


def derived_from(*sources: str) -> Callable[[Callable[[Any], Value]], derived[Value]]:
    return lambda compute: derived(sources, compute)


def _read(instance: Any, sources: tuple[str, ...]) -> tuple:
    return tuple(operator.attrgetter(source)(instance) for source in sources)
