"""Small recipes, and ways to run the product, that many tests share."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil

from curriculum_search.cli import main
from curriculum_search.environment import LOOPBACK_ONLY, TELEMETRY_OFF
from curriculum_search.space.space import Space
from curriculum_search.verdict.test_sets import score_on_test_sets
from trainers.config.file import RecipeFile, with_value
from trainers.config.recipe import Recipe
from trainers.config.yaml import write_yaml
from trainers.data.demo import demo_pairs
from trainers.data.settings import DataConfig
from trainers.data.sources.base import SourceBatch

TINY = {
    "data": "demo",
    # From a zero start, an untrained model would pass any test of what its layers may see.
    "model": {"d_model": 16, "d_hidden": 32, "layers": 1, "heads": 2, "zero_start": False},
    "training": {"batch_tokens": 128, "learning_rate": 0.02, "warmup_steps": 5, "cooldown": 0.15},
    "teacher": {"steps": 40, "beam": 2},
    "curriculum": {"ks": [2, 4], "at_steps": 10, "sat_steps": 12, "total_steps": 40},
    "decoding": {"npd": 3},
}
CHECKOUT = Path(__file__).parents[1]
EXAMPLES, FIXTURES = CHECKOUT / "examples", CHECKOUT / "tests" / "fixtures"
NO_TEACHER = {"training.distillation": False, "decoding.npd": 1}
CHROMIUM_KEEPS_QUIET = ["--disable-background-networking", "--disable-component-update"]
ANY_TEACHER = {"search.min_teacher_bleu": 0}
PAPERS = {"model.rotary": False, "model.qk_norm": False, "model.portable": False}
PAPERS |= {"training.optimiser": "adam", "training.flat_rate": False}
"""The paper's layers, optimiser and rate."""
PLAIN_SEARCH = {
    "search.baselines": False,
    "search.confirm_seeds": 0,
    "search.early_stopping": False,
}
COMMAND_TIMEOUT_SECONDS = 900
FORKED_COMMANDS = {"train", "translate", "evaluate", "convert", "export", "report"}
"""Commands that start no Ray, and spend most of a tiny model's time on imports."""
FORK_SERVER = multiprocessing.get_context("forkserver")
# Neither Ray nor MLflow is here: a command must set their switches before it imports them.
FORK_SERVER.set_forkserver_preload(
    ["pytest", "tests.support", "trainers.standalone", "torch._dynamo", "onnxscript", "scipy.stats"]
)


def tiny_values(changes=None):
    values = TINY
    for key, value in (changes or {}).items():
        values = with_value(values, key, value)
    return values


def tiny_recipe(changes=None):
    return Recipe.model_validate(tiny_values(changes))


def small_corpus(folder, train=400, valid=30):
    """Part of the demo corpus as files, and the `data` section that reads them."""
    folder.mkdir(parents=True, exist_ok=True)
    for split, count in (("train", train), ("valid", valid), ("test", valid)):
        sides = zip(*islice(cycle(demo_pairs(split)), count), strict=True)
        for language, lines in zip(("xx", "yy"), sides, strict=True):
            (folder / f"{split}.{language}").write_text("\n".join(lines) + "\n")
    paths = {split: split for split in ("train", "valid", "test")}
    return {"source": "xx", "target": "yy", **paths, "vocab_size": 560}


def auxiliary_corpora(folder):
    """The demo corpus again, in two dialects: as in Multi30k, the targets are the same."""
    folder.mkdir(parents=True, exist_ok=True)
    for language, vowels, size in zip(("aa", "bb"), ("iua", "uai"), (900, 600), strict=True):
        pairs = [*islice(demo_pairs("valid"), 10), *islice(demo_pairs("train"), size)]
        dialect = str.maketrans("aiu", vowels)
        write_table(folder / f"{language}.tsv", [(s.translate(dialect), t) for s, t in pairs])
    return [{"source": code, "target": "yy", "train": f"{code}.tsv"} for code in ("aa", "bb")]


def low_resource(folder):
    """The changes that give `tiny_file` a sample of its corpus, and pre-training."""
    pretrain = {"corpora": auxiliary_corpora(folder), "steps": 24}
    return {"pretrain": pretrain, "data.sample_tokens": 800}


def with_lexicon(folder):
    changes = {"pretrain.lexicon": "universal", "data.monolingual": {"xx": "train"}}
    return low_resource(folder) | changes


def write_vec(path, vectors):
    lines = (f"{word} {' '.join(map(str, vector))}\n" for word, vector in vectors.items())
    path.write_text("".join(lines), encoding="utf-8")


def plugins(folder, *examples, **sources):
    """Put examples and sources beside the space, and return the change that names them."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in examples:
        shutil.copy(EXAMPLES / f"{name}.py", folder)
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    return {"plugins": [f"{name}.py" for name in (*examples, *sources)]}


def data_in(folder, **changes):
    values = small_corpus(folder)
    return DataConfig(**values | {s: folder / s for s in ("train", "valid", "test")} | changes)


def write_table(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return path


def tiny_file(folder, changes=None, name="space.yaml"):
    write_yaml(
        folder / name, tiny_values({"data": small_corpus(folder)} | (changes or {}) | ANY_TEACHER)
    )
    return folder / name


def tiny_space(folder, changes=None):
    return Space.load(str(tiny_file(folder, changes)))


def space_of(folder, text):
    (folder / "space.yaml").write_text(text, encoding="utf-8")
    return Space(RecipeFile.read(folder / "space.yaml"))


def final_weights(pipeline):
    pipeline.make(pipeline.graph.final_weights)
    return pipeline.graph.final_weights.file(pipeline.workspace)


def score_on_test(findings):
    for trial in findings.testable_runs:
        score_on_test_sets(findings.study, trial)


def user_environment():
    """This process's environment, without the switches that a command must set for itself."""
    return {k: v for k, v in os.environ.items() if k not in TELEMETRY_OFF | LOOPBACK_ONLY}


def start(*arguments, **options):
    """The command as a user runs it, in a new interpreter."""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [sys.executable, "-m", "curriculum_search", *map(str, arguments)],
        text=True,
        env=user_environment() | options.pop("env", {}),
        **streams | options,
    )


def cli(*arguments, stdin="", status=0, **options):
    """Run a command to its end, in a process of its own, and check its exit status.

    One of FORKED_COMMANDS is forked from a server that has imported torch. With `env` or any other
    option of Popen's but `cwd`, it gets a new interpreter, as the other commands do.
    """
    if arguments and arguments[0] in FORKED_COMMANDS and options.keys() <= {"cwd"}:
        returncode, out, err = _run_forked(arguments, stdin, options.get("cwd") or Path.cwd())
    else:
        process = start(*arguments, **options)
        out, err = process.communicate(stdin, timeout=COMMAND_TIMEOUT_SECONDS)
        returncode = process.returncode
    assert returncode == status, err
    assert "Traceback" not in err, err
    return subprocess.CompletedProcess(arguments, status, out, err)


def _run_forked(arguments, stdin, cwd):
    """Return the exit status, standard output and standard error of a forked command."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        for path, text in zip(streams, (stdin, "", ""), strict=True):
            path.write_text(text)
        process = FORK_SERVER.Process(
            target=_forked_main, args=([*map(str, arguments)], streams, cwd, user_environment())
        )
        process.start()
        try:
            process.join(COMMAND_TIMEOUT_SECONDS)
            return process.exitcode, streams[1].read_text(), streams[2].read_text()
        finally:
            process.kill()


def _forked_main(arguments, streams, cwd, environment):
    for descriptor, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), descriptor)
    sys.stdin = os.fdopen(0)  # multiprocessing has pointed it at /dev/null
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["curriculum-search", *arguments]
    main()


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


def descendants(process):
    with suppress(psutil.Error):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def mlflow_runs(uri):
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([found.experiment_id for found in client.search_experiments()])
    trials = (run for run in runs if "trial" in run.data.tags)
    return client, sorted(trials, key=lambda run: int(run.data.tags["trial"]))


def wait_for(condition, process=None):
    deadline = time.monotonic() + 300
    while not condition():
        assert not process or process.poll() is None, process.stderr and process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def encode(model, tokens, **options):
    """The encoder's output for padded token ids."""
    return model.encode(SourceBatch.from_tokens(tokens), **options)
