"""A cached property that takes no lock."""

import functools
from typing import TYPE_CHECKING, TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):  # noqa: TID251
    """Python 3.11's has one lock for all instances, so two threads that read two such properties
    in opposite orders deadlock, even on objects of their own. This is Python 3.12's behaviour."""

    if not TYPE_CHECKING:  # so that type checkers keep the base's signature

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
