"""Times and sizes in the unit that suits them."""


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def size(count: float) -> str:
    return f"{count / 1e6:,.1f} MB" if count < 1e9 else f"{count / 1e9:,.1f} GB"


def counted(count: float, noun: str) -> str:
    return f"{count:g} {noun}" if count <= 1 else f"{count:g} {noun}s"
