"""A cluster's head as a laptop sees it: through ssh, which is all that is open."""

import io
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Container, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from curriculum_search.environment import NODE_FOLDER, restrict_network
from trainers.config.file import RecipeFile
from trainers.errors import InputError, TrainingError, user_message

SSH_FAILED, NOT_FOUND = 255, 127
SSH_OPTIONS = [
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=10",
    "ExitOnForwardFailure=yes",
    "LogLevel=ERROR",
]


class HeadNode:
    def __init__(self, file: Path) -> None:
        config = RecipeFile.read(file).values
        if not all(isinstance(config.get(key), dict) for key in ("provider", "auth", "metadata")):
            raise InputError(
                f"{file} is not a cluster file: it needs provider, auth and metadata. Start from "
                "ray_cluster.yaml or ray_cluster_local.yaml."
            )
        for program in ("ssh", "rsync"):
            if not shutil.which(program):
                raise InputError(f"--cluster needs {program}. Install it.")
        self.file, self.name, self.settings = file, config.get("cluster_name"), config["metadata"]
        self.in_cloud = config["provider"].get("type") != "local"
        self._address, auth, instance = _locate(file, config)
        self._ssh = ["ssh", *(f"-o{option}" for option in SSH_OPTIONS)]
        if user := auth.get("ssh_user"):
            self._ssh += ["-l", user]
        if key := auth.get("ssh_private_key"):
            self._ssh += ["-i", str(Path(key).expanduser()), "-oIdentitiesOnly=yes"]
        if proxy := auth.get("ssh_proxy_command"):
            self._ssh += [f"-oProxyCommand={proxy}"]
        self._ssh += _host_key_options(self._ssh, self._address, instance)

    def check(self) -> None:
        """Raises InputError unless the head answers, with its known key, and is set up."""
        self._run(self._command(["true"]))

    def python(self, module: str, *words: object, ssh: Sequence[str] = ()) -> list[str]:
        """The command that runs a module on the head."""
        return self._command(["venv/bin/python", "-m", module, *map(str, words)], ssh)

    def cli(
        self, *words: object, fine: Container[int] = (0,)
    ) -> subprocess.CompletedProcess[bytes]:
        """Run one of our own commands there, and fail as it does, unless its status is `fine`."""
        python = ["env", f"{SWITCH}=1", "venv/bin/python", "-m", "curriculum_search"]
        return self._run(self._command([*python, *map(str, words)]), fine)

    def read(self, path: Path) -> bytes:
        return self._run(self._command(["cat", "--", str(path)])).stdout

    def send(self, root: Path, key: str, into: str) -> None:
        """Copy `root/key` to `into/key`, unless it is there."""
        self._run(self._command(["mkdir", "-p", into]))
        # rsync splits this itself, and takes a doubled quote where a shell takes a backslash.
        shell = " ".join("'" + word.replace("'", "''") + "'" for word in self._ssh)
        destination = f"{self._address}:{NODE_FOLDER}/{into}/"
        self._run(["rsync", "-azR", "-e", shell, f"{root}/./{key}", destination])

    def unreachable(self, detail: str = "") -> InputError:
        return InputError(
            f"The head of {self.file} cannot be reached at {self._address}, or is not set up"
            f"{detail and f' ({detail})'}. Is the cluster up? `ray up {self.file}` starts it."
        )

    def _command(self, words: list[str], ssh: Sequence[str] = ()) -> list[str]:
        line = f"cd {NODE_FOLDER} || exit {NOT_FOUND}; exec {shlex.join(words)}"
        return [*self._ssh, *ssh, "--", self._address, line]

    def _run(
        self, command: list[str], fine: Container[int] = (0,)
    ) -> subprocess.CompletedProcess[bytes]:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        said = done.stderr.decode(errors="replace").strip()
        if done.returncode and (refusal := _host_key_error(said, self._address)):
            raise refusal
        if done.returncode in (SSH_FAILED, NOT_FOUND):
            raise self.unreachable(said.partition("\n")[0].strip())
        if done.returncode not in fine:
            error = recorded_error(done.stdout) or TrainingError(said)
            raise type(error)(f"On the head: {error}")
        return done


def _locate(file: Path, config: dict[str, Any]) -> tuple[str, dict[str, Any], str | None]:
    """The head's address, how to log in, and in a cloud, the id of its instance."""
    provider = config["provider"]
    in_cloud = provider.get("type") != "local"
    address = provider.get("external_head_ip") or provider.get("head_ip")
    if address and not in_cloud:  # Ray keeps this under /tmp, where a reboot loses it
        return str(address), config["auth"], None
    restrict_network()
    from ray.autoscaler import sdk
    from ray.autoscaler._private import commands

    try:
        with redirect_stdout(io.StringIO()):
            address = address or sdk.get_head_node_ip(str(file))
            instance = commands._get_running_head_node(config, str(file), None)
            auth = sdk.bootstrap_config(config)["auth"]
    except Exception as error:  # each cloud has errors of its own
        raise InputError(
            f"Found no running head for {file} ({error}). `ray up {file}` starts one."
        ) from None
    return str(address), auth, f"{config['cluster_name']}.{instance}" if in_cloud else None


SWITCH = "CURRICULUM_SEARCH_ERROR_RECORDS"
"""With this variable set, a command that fails ends its standard output with a line of JSON."""
MARK = b'{"error": '


def print_error_record(error: Exception) -> None:
    if os.environ.get(SWITCH):
        kind = "input" if isinstance(error, InputError) else "training"
        print(f"\n{json.dumps({'error': kind, 'message': user_message(error)})}", flush=True)


def recorded_error(output: bytes) -> InputError | TrainingError | None:
    """None if the command ended without one, as when it was killed."""
    last_line = output.strip().rpartition(b"\n")[2]
    if not last_line.startswith(MARK):
        return None
    record = json.loads(last_line)
    return (InputError if record["error"] == "input" else TrainingError)(record["message"])


def _known_hosts_file() -> Path:
    """Return our file of the heads' keys. It is not in the cache, which users may empty."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "curriculum-search", "known_hosts")


def _host_key_options(ssh: Sequence[str], address: str, instance: str | None) -> list[str]:
    """Return ssh's options for trusting the first key that a head shows, and no other after that.

    They keep the user's own known hosts, and any stricter rule.
    A cloud's head is known by its `instance`, since one address goes to many machines in turn.
    """
    shown = subprocess.run([*ssh, "-G", "--", address], capture_output=True, text=True).stdout
    settings = dict(line.partition(" ")[::2] for line in shown.splitlines())
    own = _known_hosts_file()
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


def _host_key_error(said: str, address: str) -> InputError | None:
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
