import tempfile
from pathlib import Path

from curriculum_search.cli.console import print_json
from curriculum_search.cli.options import AsJson, DataFolder, Overrides, SpaceName, StoreAddress


def prepare(
    space: SpaceName,
    data: DataFolder = None,
    overrides: Overrides = None,
    store: StoreAddress = None,
    as_json: AsJson = False,
) -> None:
    """Read, check and encode the data."""
    from curriculum_search.cli.bars import Bars
    from curriculum_search.space.space import Space
    from trainers.data import dataset
    from trainers.fit import check_fit
    from trainers.store import open_store

    loaded = Space.load(space, data, overrides or [])
    text = loaded.check_text()
    with tempfile.TemporaryDirectory() as scratch, Bars() as bars:
        destination = open_store(store or Path(scratch))
        with destination.lease():
            prepared = dataset.prepare(text, destination, bars.watch)
        check_fit(loaded.sized([prepared]).recipes, prepared)
    splits = prepared.splits
    if as_json:
        print_json(splits)
        return
    for split, summary in splits.items():
        dropped = "".join(
            f", {n:,} dropped as {why.replace('_', ' ')}" for why, n in summary["dropped"].items()
        )
        print(f"{split}: {summary['pairs']:,} pairs{dropped}; digest {summary['digest'][:16]}")
