"""ssh's check of a head's key: the first key that it shows is trusted, and no other after that."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from trainers.errors import InputError


def known_hosts() -> Path:
    """Not in the cache, which users may empty."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "curriculum-search", "known_hosts")


def options(ssh: Sequence[str], address: str, instance: str | None) -> list[str]:
    """The options that `ssh` needs. They keep the user's own known hosts, and any stricter rule.

    A cloud's head is known by its `instance`, since one address goes to many machines in turn.
    """
    shown = subprocess.run([*ssh, "-G", "--", address], capture_output=True, text=True).stdout
    settings = dict(line.partition(" ")[::2] for line in shown.splitlines())
    own = known_hosts()
    try:
        own.parent.mkdir(parents=True, exist_ok=True)
        own.open("a").close()  # ssh would go on without a word, and trust any key next time
    except OSError as error:
        raise InputError(
            f"The head's key cannot be kept in {own}: {error.strerror}. Set XDG_STATE_HOME to a "
            "folder that you can write."
        ) from None
    # ssh adds new keys to the first file. It shows the user's without quotes.
    files = [str(own), *re.split(r" (?=[/~])", settings.get("userknownhostsfile", "none"))]
    quoted = " ".join(_quoted(file) for file in files if file != "none")
    is_strict = settings.get("stricthostkeychecking") == "true" and not instance
    chosen = [f"UserKnownHostsFile={quoted}", "UpdateHostKeys=no"]
    chosen += [f"StrictHostKeyChecking={'yes' if is_strict else 'accept-new'}"]
    chosen += [f"HostKeyAlias={instance}", "CheckHostIP=no"] if instance else []
    return [f"-o{option}" for option in chosen]


def refusal(said: str, address: str) -> InputError | None:
    """The error to raise, if what ssh `said` is that it does not accept the head's key."""
    if "Host key verification failed" not in said:
        return None
    host = re.search(r"ost key for (\S+) has changed", said)
    file = re.search(r"Offending \S+ key in (.+):\d+", said)
    key = re.search(r"SHA256:[\w+/]+", said)
    if not (host and file and key):
        return InputError(
            f"ssh does not accept the key of {address}, so nothing was sent. To check it, log in "
            f"once with `ssh {address}`. ssh said: {' '.join(said.split())}"
        )
    forget = shlex.join(["ssh-keygen", "-R", host[1], "-f", file[1]])
    return InputError(
        f"The ssh key of {address} has changed, to {key[0]}, so nothing was sent. Another machine "
        "may be answering in its place. If you know that it was installed anew, forget its old "
        f"key and try again:\n  {forget}"
    )


def _quoted(path: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", path).replace("%", "%%") + '"'
