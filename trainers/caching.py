"""A cached property that takes no lock.

Python 3.11's has one lock for all instances, so two threads that read two such properties in
opposite orders deadlock, even on objects of their own. This one behaves as Python 3.12's does.
"""

from functools import cached_property as cached_property  # noqa: TID251
from typing import TYPE_CHECKING

if not TYPE_CHECKING:  # type checkers understand only the standard class

    class cached_property(cached_property):
        """`functools.cached_property` without its lock. In a race, the first value stored wins."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
