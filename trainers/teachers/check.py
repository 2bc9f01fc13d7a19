"""A look at what a teacher from outside writes, before a whole corpus is distilled from it."""

from collections.abc import Callable, Sequence

from trainers.data.corpus import SOURCE, TARGET
from trainers.data.dataset import Dataset
from trainers.data.identification import wrong_language
from trainers.data.language_codes import Languages
from trainers.decoding.sequences import Tokens
from trainers.errors import TrainingError

SENTENCES = 24


def check_teacher(
    translate: Callable[[Sequence[Tokens]], Sequence[Tokens]],
    dataset: Dataset,
    languages: Languages,
) -> None:
    corpus, decode = dataset.corpus, dataset.vocabulary.decode
    pairs = corpus.spaced(SENTENCES).tolist()
    sources, targets = ([corpus.sentence(p, side) for p in pairs] for side in (SOURCE, TARGET))
    lines, references = (decode([tokens[:-1] for tokens in side]) for side in (sources, targets))
    written = decode(translate(sources))
    if fault := fault_in(written, lines, references, languages[1]):
        middle = len(lines) // 2
        raise TrainingError(
            f"The teacher of teacher.path {fault}, so it is not distilled. For "
            f"{lines[middle][:100]!r} it writes {written[middle][:100]!r}. Give a model that "
            f"translates {' into '.join(languages)}, with the teacher.prompt that it needs."
        )


def fault_in(
    written: Sequence[str], sources: Sequence[str], references: Sequence[str], language: str
) -> str | None:
    """What is wrong with most of these translations, if anything."""

    def copies(lines: Sequence[str]) -> int:
        pairs = zip(lines, sources, strict=True)
        return sum(line.lower().split() == source.lower().split() for line, source in pairs)

    half = len(written) / 2
    if sum(not line.strip() for line in written) > half:
        return "writes nothing for most sentences"
    if copies(written) - copies(references) > half:
        return "copies its sources"
    other = wrong_language(written, references, language)
    return other and f"writes {other}, and not {language}"
