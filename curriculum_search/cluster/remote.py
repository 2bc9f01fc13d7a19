"""Reaching a Ray cluster's head node from the user's machine, through ssh, its only open port."""

import io
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Container, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from curriculum_search.environment import NODE_FOLDER, restrict_network
from trainers.config.file import RecipeFile
from trainers.errors import InputError, TrainingError, user_message

SSH_FAILED = 255
"""The exit status of ssh when the connection fails."""
NOT_FOUND = 127
"""The exit status of a remote command when our folder or its Python is missing."""
ERROR_RECORD_VARIABLE = "CURRICULUM_SEARCH_ERROR_RECORDS"
"""An environment variable that makes a failing command end its standard output with an error
record: one line of JSON, from which the caller rebuilds the exception."""
ERROR_RECORD_PREFIX = b'{"error": '
SSH_OPTIONS = [
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=10",
    "ExitOnForwardFailure=yes",
    "LogLevel=ERROR",
]


@dataclass
class HeadNode:
    """The head of a cluster that `ray up` started. Remote paths are relative to NODE_FOLDER."""

    cluster_file: Path
    cluster_name: str | None
    metadata: dict[str, Any]
    """The cluster file's `metadata` section, which holds our own settings."""
    in_cloud: bool
    address: str
    ssh_args: list[str]
    """The ssh command with all its options, up to the address."""

    @classmethod
    def from_cluster_file(cls, path: Path) -> Self:
        """Read a cluster file, and find its head's address and how to log in there."""
        config = RecipeFile.read(path).values
        if not all(isinstance(config.get(key), dict) for key in ("provider", "auth", "metadata")):
            raise InputError(
                f"{path} is not a cluster file: it needs provider, auth and metadata. Start from "
                "ray_cluster.yaml or ray_cluster_local.yaml."
            )
        for program in ("ssh", "rsync"):
            if not shutil.which(program):
                raise InputError(f"--cluster needs {program}. Install it.")
        cluster_name = config.get("cluster_name")
        metadata = config["metadata"]
        in_cloud = config["provider"].get("type") != "local"
        address, auth, instance = _locate_head(path, config, in_cloud)
        ssh_args = _ssh_login_args(auth)
        ssh_args += _host_key_options(ssh_args, address, instance)
        return cls(path, cluster_name, metadata, in_cloud, address, ssh_args)

    def check_reachable(self) -> None:
        """Raise InputError unless the head answers, with its known key, and is set up."""
        self._run(self._ssh_command(["true"]))

    def python_command(self, module: str, *args: str, ssh_options: Sequence[str] = ()) -> list[str]:
        """Return the ssh command that runs a Python module on the head."""
        return self._ssh_command(["venv/bin/python", "-m", module, *args], ssh_options)

    def python_output(self, module: str, *args: str) -> str:
        """Return what a Python module prints on the head; nothing if it refuses its arguments."""
        return self._run(self.python_command(module, *args), (0, 2)).stdout.decode().strip()

    def run_cli(
        self, *args: object, ok_statuses: Container[int] = (0,)
    ) -> subprocess.CompletedProcess[bytes]:
        """Run a `curriculum-search` command on the head. If it fails, raise its error here."""
        cli = ["env", f"{ERROR_RECORD_VARIABLE}=1", "venv/bin/python", "-m", "curriculum_search"]
        return self._run(self._ssh_command([*cli, *map(str, args)]), ok_statuses)

    def read(self, path: Path) -> bytes:
        """Return the contents of a file on the head."""
        return self._run(self._ssh_command(["cat", "--", str(path)])).stdout

    def send(self, root: Path, key: str, remote_folder: str) -> None:
        """Copy the local `root/key` to `remote_folder/key` on the head, unless it is there."""
        self._run(self._ssh_command(["mkdir", "-p", remote_folder]))
        self._rsync(["-azR"], f"{root}/./{key}", self._rsync_path(remote_folder))

    def fetch(self, remote_folder: Path, folder: Path) -> None:
        """Make the local `folder` a copy of a folder on the head, without its hidden files.

        A copy that was interrupted goes on where it stopped.
        """
        options = ["-rt", "--partial", "--delete", "--exclude=/.*", "--protect-args"]
        self._rsync(options, self._rsync_path(remote_folder), f"{folder.resolve()}/")

    def remove(self, remote_folder: Path) -> None:
        self._run(self._ssh_command(["rm", "-rf", "--", str(remote_folder)]))

    def unreachable_error(self, reason: str = "") -> InputError:
        detail = f" ({reason})" if reason else ""
        return InputError(
            f"The head of {self.cluster_file} cannot be reached at {self.address}, or is not set "
            f"up{detail}. Is the cluster up? `ray up {self.cluster_file}` starts it."
        )

    def _rsync_path(self, remote_folder: Path | str) -> str:
        return f"{self.address}:{NODE_FOLDER}/{remote_folder}/"

    def _rsync(self, options: list[str], source: str, destination: str) -> None:
        # rsync splits this itself, and takes a doubled quote where a shell takes a backslash.
        remote_shell = " ".join("'" + arg.replace("'", "''") + "'" for arg in self.ssh_args)
        self._run(["rsync", *options, "-e", remote_shell, source, destination])

    def _ssh_command(self, args: list[str], ssh_options: Sequence[str] = ()) -> list[str]:
        """Return the ssh command that runs `args` in NODE_FOLDER on the head."""
        shell_line = f"cd {NODE_FOLDER} || exit {NOT_FOUND}; exec {shlex.join(args)}"
        return [*self.ssh_args, *ssh_options, "--", self.address, shell_line]

    def _run(
        self, command: list[str], ok_statuses: Container[int] = (0,)
    ) -> subprocess.CompletedProcess[bytes]:
        """Run an ssh or rsync command, and turn its failure into InputError or TrainingError."""
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        stderr = result.stderr.decode(errors="replace").strip()
        if result.returncode and "Host key verification failed" in stderr:
            raise _host_key_error(stderr, self.address)
        if result.returncode in (SSH_FAILED, NOT_FOUND):
            raise self.unreachable_error(stderr.partition("\n")[0].strip())
        if result.returncode not in ok_statuses:
            error = _parse_error_record(result.stdout) or TrainingError(stderr)
            raise type(error)(f"On the head: {error}")
        return result


def _ssh_login_args(auth: dict[str, Any]) -> list[str]:
    """Return `ssh` and its options for logging in as a cluster file's `auth` section says."""
    args = ["ssh", *(f"-o{option}" for option in SSH_OPTIONS)]
    if auth.get("ssh_user"):
        args += ["-l", auth["ssh_user"]]
    if auth.get("ssh_private_key"):
        args += ["-i", str(Path(auth["ssh_private_key"]).expanduser()), "-oIdentitiesOnly=yes"]
    if auth.get("ssh_proxy_command"):
        args += [f"-oProxyCommand={auth['ssh_proxy_command']}"]
    return args


def _locate_head(
    file: Path, config: dict[str, Any], in_cloud: bool
) -> tuple[str, dict[str, Any], str | None]:
    """Return the head's address, the `auth` section to log in with, and a cloud instance's id."""
    provider = config["provider"]
    address = provider.get("external_head_ip") or provider.get("head_ip")
    if address and not in_cloud:  # Ray keeps its own copy under /tmp, where a reboot loses it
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


def print_error_record(error: Exception) -> None:
    """Print `error` as a line of JSON, if `HeadNode.run_cli` started the current command."""
    if os.environ.get(ERROR_RECORD_VARIABLE):
        kind = "input" if isinstance(error, InputError) else "training"
        print(f"\n{json.dumps({'error': kind, 'message': user_message(error)})}", flush=True)


def _parse_error_record(output: bytes) -> InputError | TrainingError | None:
    """Return the error recorded at the end of a command's output. A killed command leaves none."""
    last_line = output.strip().rpartition(b"\n")[2]
    if not last_line.startswith(ERROR_RECORD_PREFIX):
        return None
    record = json.loads(last_line)
    error_type = InputError if record["error"] == "input" else TrainingError
    return error_type(record["message"])


def _known_hosts_file() -> Path:
    """Return our file of the heads' keys. It is not in the cache, which users may empty."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "curriculum-search", "known_hosts")


def _host_key_options(ssh_args: Sequence[str], address: str, instance: str | None) -> list[str]:
    """Return ssh's options for trusting the first key that a head shows, and no other after that.

    They keep the user's own known hosts, and any stricter rule.
    A cloud's head is known by its `instance`, since one address goes to many machines in turn.
    """
    ssh_config = subprocess.run([*ssh_args, "-G", "--", address], capture_output=True, text=True)
    settings = dict(line.partition(" ")[::2] for line in ssh_config.stdout.splitlines())
    known_hosts = _known_hosts_file()
    try:
        known_hosts.parent.mkdir(parents=True, exist_ok=True)
        known_hosts.open("a").close()  # ssh would go on silently, and trust any key next time
    except OSError as error:
        raise InputError(
            f"The head's key cannot be kept in {known_hosts}: {error.strerror}. Set XDG_STATE_HOME "
            "to a folder that you can write."
        ) from None
    # ssh adds new keys to the first file. `ssh -G` prints the user's files without quotes.
    files = [str(known_hosts), *re.split(r" (?=[/~])", settings.get("userknownhostsfile", "none"))]
    quoted_files = " ".join(_quote_for_ssh_config(file) for file in files if file != "none")
    is_strict = settings.get("stricthostkeychecking") == "true" and not instance
    options = [
        f"UserKnownHostsFile={quoted_files}",
        "UpdateHostKeys=no",
        f"StrictHostKeyChecking={'yes' if is_strict else 'accept-new'}",
    ]
    if instance:
        options += [f"HostKeyAlias={instance}", "CheckHostIP=no"]
    return [f"-o{option}" for option in options]


def _host_key_error(stderr: str, address: str) -> InputError:
    """Return the error for a host key that ssh rejected, with the details from ssh's `stderr`."""
    host = re.search(r"ost key for (\S+) has changed", stderr)
    file = re.search(r"Offending \S+ key in (.+):\d+", stderr)
    key = re.search(r"SHA256:[\w+/]+", stderr)
    if not (host and file and key):
        return InputError(
            f"ssh does not accept the key of {address}, so nothing was sent. To check it, log in "
            f"once with `ssh {address}`. ssh said: {' '.join(stderr.split())}"
        )
    forget_command = shlex.join(["ssh-keygen", "-R", host[1], "-f", file[1]])
    return InputError(
        f"The ssh key of {address} has changed, to {key[0]}, so nothing was sent. Another machine "
        "may be answering in its place. If you know that it was installed anew, forget its old "
        f"key and try again:\n  {forget_command}"
    )


def _quote_for_ssh_config(path: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", path).replace("%", "%%") + '"'
