"""A named collection that code outside the package can add to."""

from collections.abc import Iterator, Mapping

from nisrun.core.errors import SettingError


class Registry[Item](Mapping[str, Item]):
    """Items by name, in order of registration.

    Args:
        kind: What an item is, for error messages, such as "measure".
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._items: dict[str, Item] = {}

    def register(self, name: str, item: Item) -> Item:
        """Add `item` and return it. It replaces an earlier item of that name."""
        self._items[name] = item
        return item

    def unregister(self, name: str) -> None:
        del self._items[name]

    def resolve(self, name: str) -> Item:
        """The item `name`. An unknown name raises a SettingError that lists the known ones."""
        if name not in self._items:
            raise SettingError(f"Unknown {self._kind} {name!r}: choose from {', '.join(self)}.")
        return self._items[name]

    def __getitem__(self, name: str) -> Item:
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)
