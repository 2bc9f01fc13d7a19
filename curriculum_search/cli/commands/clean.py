from pathlib import Path
from typing import Annotated

import typer

from curriculum_search.cli.console import print_json
from curriculum_search.cli.options import AsJson
from trainers.errors import InputError


def clean(
    place: Annotated[str, typer.Argument(metavar="DIR", help="A study, a model or a store.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would go.")] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Also free what stopped runs would resume from.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what a store holds, and free the checkpoints that no unfinished run needs.

    Finished models, scores and trial records always stay.
    """
    from curriculum_search.execution.cleaning import usage
    from curriculum_search.study.description import DESCRIPTION
    from curriculum_search.study.study import Study
    from curriculum_search.units import size
    from trainers.store import is_bucket, open_store

    folder = Path(place)
    roots = [root for root in (folder, folder / "store") if (root / "store.json").is_file()]
    if (folder / DESCRIPTION).is_file():
        store = Study.open(folder).store
    elif roots or is_bucket(place):
        store = open_store(roots[0] if roots else place)
    else:
        raise InputError(f"{folder} is no store, and has none. Give a study's or a store's folder.")
    rows = usage(store, keep_resumable=not everything)
    for key in [] if dry_run else [key for row in rows for key in row.spare_keys]:
        store.remove(key)
    spare, kept = sum(row.spare_size for row in rows), sum(row.resume_size for row in rows)
    if as_json:
        kinds = {row.kind: {"bytes": row.size, "spare_bytes": row.spare_size} for row in rows}
        print_json({"kinds": kinds, "freed_bytes": 0 if dry_run else spare, "resume_bytes": kept})
        return
    print(f"{'':<16}{'size':>12}{'spare':>12}")
    for row in rows:
        print(f"{row.kind:<16}{size(row.size):>12}{size(row.spare_size):>12}")
    print(f"{'Would free' if dry_run else 'Freed'} {size(spare)} in {store.address}")
    if kept:
        print(f"Stopped runs may resume from another {size(kept)}, which --all frees too.")
