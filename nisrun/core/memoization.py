"""Values that are computed once for an immutable object, and freed with it."""

from collections.abc import Callable, Hashable
from typing import Any, Self


class Memoizing:
    """A base class for objects from which several callers derive the same values."""

    def derive[Value](
        self: Self, function: Callable[..., Value], *arguments: Hashable, **options: object
    ) -> Value:
        """`function(self, *arguments, **options)`, computed once. The cache key omits `options`."""
        values: dict[Hashable, Any] = vars(self).setdefault("_derived_values", {})
        if (function, arguments) not in values:
            values[function, arguments] = function(self, *arguments, **options)
        return values[function, arguments]
