"""Dropout as a pure function of random keys that come with the batch.

An element is dropped when the product of its token's key and its feature's key, wrapped to 32
bits, falls below a threshold: multiply-shift hashing. That costs one multiplication where a
generator costs dozens, fuses into its neighbours, leaves no state to checkpoint, and drops the
same elements on any device, compiled or not, however a batch is split among processes.
"""

from typing import NamedTuple

from torch import Tensor


class Dropout(NamedTuple):
    token_keys: Tensor  # [batch, length, 1], int32
    feature_keys: Tensor  # [sites, d_model], int32 and odd
    threshold: Tensor  # int32 scalar; a tensor, so that another rate needs no new compilation
    scale: Tensor

    def sites(self, first: int, count: int) -> "Dropout":
        """The keys of `count` of the places that drop, for the layer that has them."""
        return self._replace(feature_keys=self.feature_keys[first : first + count].clone())


def drop(x: Tensor, dropout: Dropout | None, site: int) -> Tensor:
    if dropout is None:
        return x
    keep = dropout.token_keys * dropout.feature_keys[site] >= dropout.threshold
    return x * keep * dropout.scale
