"""What the way that text is typed costs a model, on Multi30k's validation set, in one pass."""

import unicodedata
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import Bench
from trainers.data.lines import read_lines
from trainers.metrics.scorer import Scorer
from trainers.pipeline.model_folder import ModelFolder


def main() -> None:
    options = Bench(__doc__, model={"type": Path, "required": True}).options
    model = ModelFolder(options.model)
    method = replace(model.usual(), candidates=1)
    translator = model.translator(method)
    sources, references = (
        [*read_lines(next(options.corpora.glob(f"multi30k/val.{side}*")))] for side in ("de", "en")
    )

    def bleu(written: list[str], wanted: list[str]) -> str:
        return f"{Scorer([*zip(wanted)], '13a').bleu(written):.2f} BLEU"

    def in_threes(lines: list[str]) -> list[str]:
        return [" ".join(lines[start : start + 3]) for start in range(0, len(lines), 3)]

    plain = translator.translate(sources, method)
    print(f"A sentence a line: {bleu(plain, references)}")
    print(f"The same, scored in threes: {bleu(in_threes(plain), in_threes(references))}")
    threes = translator.translate(in_threes(sources), method)
    print(f"Three a line: {bleu(threes, in_threes(references))}")
    decomposed = translator.translate([unicodedata.normalize("NFD", s) for s in sources], method)
    print(f"Decomposed accents: {sum(map(str.__eq__, plain, decomposed))} of {len(plain)} the same")
    unmerged = translator.translate(sources, replace(method, dedup=False))
    print(f"Without dedup: {bleu(unmerged, references)}")
    translator.mergeable = frozenset(range(len(model.vocabulary)))
    print(f"Merging every repeat: {bleu(translator.translate(sources, method), references)}")


if __name__ == "__main__":
    main()
