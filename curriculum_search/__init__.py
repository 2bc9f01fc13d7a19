"""Search the training curriculum of a non-autoregressive translation model."""

__all__: list[str] = []
