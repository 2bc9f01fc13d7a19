"""Every command of the README and the tutorial runs, on a stand-in corpus and with few steps."""

import shlex
import socket
import subprocess
import sys
import urllib.request
from itertools import islice

import psutil
import pytest

from curriculum_search.space.reading import READY_MADE_DIR
from curriculum_search.space.sample import flattened
from scripts.record_docs import FENCED_BLOCK, README, TUTORIAL, Shell, run_page
from tests.support import write_table
from trainers.config.file import RecipeFile
from trainers.data.demo import demo_pairs

SHRUNK = [
    "model={d_model: 16, d_hidden: 32, layers: 1, heads: 2, dropout: 0.0}",
    "training.batch_tokens=128",
    "teacher.steps=20",
    "curriculum.total_steps=16",
    "search.min_teacher_bleu=0",
    "search.trials=1",
    "search.workers=1",
    "search.baselines=false",
    "search.confirm_seeds=0",
]


def shrunk_shell(folder, on_ui=None):
    """A shell whose `curriculum-search` adds `SHRUNK` to `run`, and a free port to `ui`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = shlex.join(f"--set={override}" for override in SHRUNK)
    command = folder / "bin" / "curriculum-search"
    command.parent.mkdir()
    command.write_text(
        "#!/bin/sh\n"
        f'case $1 in run) set -- "$@" {options};; ui) set -- "$@" --port={port};; esac\n'
        f'exec {shlex.quote(sys.executable)} -m curriculum_search "$@"\n'
    )
    command.chmod(0o755)
    return Shell(folder, command.parent, on_ui)


def outputs(markdown):
    return [
        block["body"] for block in FENCED_BLOCK.finditer(markdown) if block["marker"] == "output"
    ]


@pytest.mark.slow
def test_every_command_of_the_readme_runs(tmp_path):
    write_table(tmp_path / "corpus.tsv", [("de", "en"), *islice(demo_pairs("train"), 200)])
    # `SHRUNK` sizes the study in place of --hours, which test_hours.py covers.
    markdown = README.read_text().replace(" --hours 1", "")
    assert outputs(run_page(markdown, shrunk_shell(tmp_path))) != outputs(markdown)
    assert (tmp_path / "studies" / "demo" / "report.html").exists()
    assert (tmp_path / "best-model" / "student.safetensors").exists()


@pytest.mark.slow
def test_every_command_of_the_tutorial_runs_and_ui_keeps_to_loopback(tmp_path):
    (tmp_path / "multi30k").mkdir()
    splits = [("train", "train", 200), ("valid", "val", 30), ("test", "test_2016_flickr", 30)]
    for split, name, size in splits:
        sides = zip(*islice(demo_pairs(split), size), strict=True)
        for language, lines in zip(("de", "en"), sides, strict=True):
            (tmp_path / "multi30k" / f"{name}.{language}").write_text("\n".join(lines) + "\n")
    servers = []

    def check_ui(url, pid):
        query = url.partition("#")[0] + "api/2.0/mlflow/experiments/search?max_results=9"
        with urllib.request.urlopen(query, timeout=30) as response:
            assert '"name": "tutorial-' in response.read().decode()
        servers.extend(psutil.Process(pid).children(recursive=True))
        sockets = [link for server in servers for link in server.net_connections()]
        hosts = {end.ip for link in sockets for end in (link.laddr, link.raddr) if end}
        assert hosts == {"127.0.0.1"}

    shell = shrunk_shell(tmp_path, check_ui)
    recorded = run_page(TUTORIAL.read_text(), shell)
    assert servers and not psutil.wait_procs(servers, timeout=30)[1]
    assert (tmp_path / "deployed" / "decoder.onnx").exists()
    for pair in (next(demo_pairs("train")), next(demo_pairs("valid"))):
        assert pair[0] not in recorded


def test_the_readmes_space_is_part_of_the_demos(tmp_path):
    (block,) = (b for b in FENCED_BLOCK.finditer(README.read_text()) if b["language"] == "yaml")
    shown = RecipeFile.parse(block["body"].encode(), tmp_path / "shown.yaml").values
    demo = RecipeFile.read(READY_MADE_DIR / "demo.yaml").values
    assert dict(flattened(shown)).items() <= dict(flattened(demo)).items()


def test_an_output_block_gets_the_chosen_paragraphs_of_standard_output(tmp_path):
    page = (
        "<!-- file: a.txt -->\n```text\none\n\ntwo  \n\nthree\n```\n"
        "```sh\ncat a.txt\necho progress >&2\n```\n"
        "<!-- output: 2-3 -->\n```text\nstale\n```\n"
    )
    recorded = run_page(page, Shell(tmp_path, tmp_path, None))
    assert recorded == page.replace("stale", "two\n\nthree")


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ("```bash\ntrue\n```", "neither run nor recorded"),
        ("1. A list\n   ```sh\n   false | cat\n   true\n   ```", "non-zero exit status"),
        ("```sh\ncurriculum-search ui\ntrue\n```", "its own block"),
        ("```sh\ntrue\n```\n<!-- output -->\n```text\n```", "printed nothing"),
        ("```sh\necho a\n```\n<!-- output: 2 -->\n```text\n```", "does not have paragraphs 2"),
        ("```sh\necho $PWD/a\n```\n<!-- output -->\n```text\n```", "a path of this machine"),
    ],
)
def test_nothing_on_a_page_is_skipped_or_misrecorded_silently(tmp_path, page, message):
    with pytest.raises((ValueError, subprocess.CalledProcessError), match=message):
        run_page(page, Shell(tmp_path, tmp_path, None))
