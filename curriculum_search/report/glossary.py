"""The report's glossary: the terms that its page uses, defined with the study's own numbers."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from curriculum_search.policy.baselines import DIRECT_TRANSFER, FROM_SCRATCH, PAPER_SCHEDULE
from curriculum_search.report.findings import Findings
from curriculum_search.report.tables import mean_heading
from curriculum_search.study.display import join_names, schedule_in_words
from curriculum_search.study.trial import PAPER_METHOD, Role, Trial
from curriculum_search.verdict.statistics import POWER

OBJECTIVES = {
    "cross_entropy": "Cross-entropy on each target token, at a target length that is fixed first.",
    "glancing": "Cross-entropy with some target tokens revealed to the decoder during training, "
    "as in the Glancing Transformer.",
    "ctc": "Connectionist temporal classification (CTC). The decoder fills more positions than it "
    "needs, and blanks and duplicates are dropped, so no length has to be predicted.",
    "ctc_glancing": "Connectionist temporal classification (CTC), with some target tokens revealed "
    "to the decoder during training.",
    "dag": "The directed acyclic Transformer. The decoder outputs a graph of tokens, and the "
    "translation is a path through it.",
    "fertility": "The model predicts how many target tokens each source token gives, and decodes "
    "from that many copies of it.",
    "refinement": "The decoder runs several times, each time correcting its previous output.",
}
SCHEDULE_SETTINGS = {
    "total_steps": "The number of training steps in the whole schedule.",
    "at_steps": "The number of steps at k = 1 (autoregressive), with which training begins.",
    "at_share": "The share of the steps at k = 1 (autoregressive), with which training begins.",
    "sat_steps": "The number of steps in the middle (semi-autoregressive) phase, in which k rises.",
    "sat_share": "The share of the steps in the middle (semi-autoregressive) phase, in which k "
    "rises.",
    "nat_steps": "The number of steps at the last k, with which training ends.",
    "ks": "The values that k rises through in the middle phase.",
    "window": "How many neighbouring values of k share each batch of the middle phase.",
    "pacing": "How the middle phase's steps are divided among its stages. Linear gives equal "
    "stages, logarithmic ones that grow longer, and exponential ones that grow shorter.",
    "base": "The base of logarithmic or exponential pacing. The larger it is, the more the stages "
    "differ in length.",
    "rate": "How fast the pacing raises k: twice the rate halves every stage but the last, which "
    "takes the remaining steps. It is not the learning rate.",
    "stages": "A schedule that is written out stage by stage, counting from 0. Each stage has its "
    "length (steps, a share of all the steps, or else the rest), its values of k (ks), and their "
    "shares of a batch (weights).",
    "start_from_teacher": "Whether training starts from the teacher's weights, or random ones.",
}
BASELINES = {
    PAPER_SCHEDULE: "A baseline: the paper's curriculum, with the best trial's steps and settings.",
    DIRECT_TRANSFER: "A baseline with no gradual rise: it goes from an autoregressive model "
    "straight to the last k.",
    FROM_SCRATCH: "A baseline with no curriculum: non-autoregressive translation (NAT) is trained "
    "at the last k from the first step.",
    PAPER_METHOD: "The whole method of the paper, with nothing tuned: its schedule, cross-entropy, "
    "random initial weights, Adam, and a Transformer without rotary positions. It shows what the "
    "whole search gained, and is not a candidate for best model.",
}


@dataclass(frozen=True)
class Term:
    """One entry of the glossary."""

    name: str
    definition: str
    pattern: str = ""
    """A regular expression for the term's uses, if they are not just its name or its plural."""

    @property
    def anchor(self) -> str:
        return "term-" + re.sub(r"\W+", "-", self.name)

    def search(self, text: str) -> re.Match[str] | None:
        """Find the term's first use in a text."""
        pattern = self.pattern or f"{re.escape(self.name)}s?"
        return re.search(rf"(?<![\w.])(?:{pattern})(?!\w)", text, re.IGNORECASE)


class Glossary:
    """The terms that a study's report may use."""

    def __init__(self, findings: Findings) -> None:
        self._terms = [
            *_training_terms(findings),
            *_baseline_terms(findings),
            *_search_terms(findings),
            *_score_terms(findings),
        ]

    def terms_in(self, text: str) -> list[Term]:
        """Return the terms that a text uses, and those that their definitions use, in order."""
        used: set[Term] = set()
        unread_texts = [text]
        while unread_texts:
            text = unread_texts.pop()
            new_terms = [term for term in self._terms if term not in used and term.search(text)]
            used.update(new_terms)
            unread_texts += [term.definition for term in new_terms]
        return sorted(used, key=lambda term: term.name.lower().removeprefix("the "))

    def split(self, sentence: str) -> Iterator[tuple[str, Term | None]]:
        """Yield a sentence in pieces, with the term of each piece that is a term's first use."""
        uses = [(match, term) for term in self._terms if (match := term.search(sentence))]
        position = 0
        for match, term in sorted(uses, key=lambda use: (use[0].start(), -use[0].end())):
            if match.start() >= position:
                yield sentence[position : match.start()], None
                yield match.group(), term
                position = match.end()
        yield sentence[position:], None


def _training_terms(findings: Findings) -> Iterator[Term]:
    """Yield the terms for how a model is trained."""
    yield Term(
        "k",
        "The number of target tokens that the decoder generates at once. k = 1 is an ordinary "
        "autoregressive model. k = N is non-autoregressive: the whole sentence at once.",
    )
    yield Term(
        "schedule",
        "Which values of k are trained at each step (one batch) of training. A schedule that "
        "raises k, from the easy task to the hard one, is a curriculum.",
        "schedules?|curriculum",
    )
    yield Term("stage", "A stretch of a schedule in which the values of k do not change.")
    yield Term(
        "middle phase",
        "The part of a schedule in which k rises, after any steps at k = 1 and before those at the "
        "last k.",
    )
    yield Term("teacher", _teacher_definition(findings))
    yield Term(
        "objective",
        "The training loss at k = N, with the way of decoding that goes with it.",
        r"(curriculum\.)?objectives?",
    )
    for name, definition in OBJECTIVES.items():
        yield Term(name, f"An objective. {definition}")
    for key, definition in SCHEDULE_SETTINGS.items():
        yield Term(f"curriculum.{key}", definition)
    yield Term("pacing", SCHEDULE_SETTINGS["pacing"], "pacing functions")
    yield Term("task window, w", SCHEDULE_SETTINGS["window"], r"task window|w = \d+")
    yield Term(
        "NPD",
        "Noisy parallel decoding. The model generates several candidate translations, as many as "
        "the number after NPD, and the teacher picks one.",
        r"(decoding\.)?npd",
    )
    yield Term(
        "decoder passes in training",
        "The decoder's work in a training step, relative to cross-entropy. It is higher for an "
        "objective that decodes twice, or more positions than the target has.",
    )
    yield Term(
        "the paper",
        "TCL-NAT: task-level curriculum learning for non-autoregressive translation (Liu et al. "
        "2020). This tool searches for variants of its schedule.",
        "the paper|TCL-NAT",
    )


def _teacher_definition(findings: Findings) -> str:
    sentences = ["An ordinary autoregressive model, against which the others are measured."]
    if findings.best and findings.best.recipe.training.distillation:
        sentences.append("They are trained on its translations (knowledge distillation).")
    if findings.teacher_scores:
        owner = "The best model's teacher" if findings.teachers_differ else "It"
        bleu = findings.teacher_scores["bleu"]
        sentences.append(f"{owner} scores {bleu:.2f} BLEU on the validation set.")
    return " ".join(sentences)


def _baseline_terms(findings: Findings) -> Iterator[Term]:
    """Yield a term for each baseline of a search, with the schedule that it had in this study."""
    if findings.study.description.compared:
        return
    yield Term("baseline", "A fixed way to train, with which the searched ones are compared.")
    # One name may have been run with several trials' settings, and the contender's are the last.
    trials = [*findings.leaderboard, *findings.contenders]
    for name, trial in {trial.baseline: trial for trial in trials if trial.baseline}.items():
        purpose = BASELINES.get(name, "A baseline that this study's configuration defines.")
        yield Term(name, f"{purpose} {_baseline_details(trial)}")


def _baseline_details(trial: Trial) -> str:
    """Say how a baseline was trained and decoded."""
    curriculum = trial.recipe.curriculum
    sentences = [f"Here it trains for {schedule_in_words(curriculum)}."]
    if curriculum.start_from_teacher:
        sentences.append("It starts from the teacher's weights, which have already learnt k = 1.")
    if trial.is_paper_method and trial.recipe.candidates > 1:
        sentences.append(f"It decodes with NPD {trial.recipe.candidates}.")
    return " ".join(sentences)


def _search_terms(findings: Findings) -> Iterator[Term]:
    """Yield the terms for how the study chose among models."""
    study = findings.study
    yield Term(
        "study",
        "One comparison of the given configurations, each trained on the same random seeds."
        if study.description.compared
        else "One search: it trains many configurations, and then compares the best of them.",
    )
    yield Term(
        "trial",
        "One configuration, trained once. Trials are numbered from 0 as they begin. The tables "
        "leave out reruns on other seeds, and a trial that has the same configuration as another.",
    )
    yield Term("recipe", "A complete configuration for training one model, as in a YAML file.")
    yield Term(
        "settings",
        "Everything in a configuration but its schedule, such as the learning rate.",
    )
    yield Term("verdict", "The result: which model is best, and whether its lead could be noise.")
    scales = sorted({trial.scale for trial in study.trials if trial.scale < 1})
    if scales:
        shares = join_names([f"{100 * scale:.3g}%" for scale in scales], "or")
        yield Term(
            "short run",
            f"A trial with {shares} of the full steps, to compare settings cheaply. The best "
            "settings are promoted: trained again, for longer, as a new trial.",
            "short runs?|promoted",
        )
    reruns = study.with_role(Role.CONFIRMATION)
    num_seeds = len({run.recipe.training.seed for run in reruns})
    count_sentence = ""
    if reruns:
        count_sentence = (
            f" This study used {num_seeds} of them. A model gets no more once its result is "
            "clear, or more would hardly help."
        )
    yield Term(
        "fresh seeds",
        "Random seeds that the search did not use. The best of many trials is partly lucky, so "
        "the models to compare are trained again on these, and only those runs decide the winner."
        f"{count_sentence}",
        "fresh seeds?",
    )
    yield Term(
        "the final",
        "The last part of a search, in which the top trials are trained again on fresh seeds.",
        "the final(?! k)",
    )
    yield Term(
        "store",
        "The folder, on disk or in cloud storage, in which a study keeps its prepared corpus and "
        "its checkpoints, so that nothing is trained twice.",
        "store",
    )


def _score_terms(findings: Findings) -> Iterator[Term]:
    """Yield the terms for scores and their statistics."""
    num_sentences = len(findings.study.dataset.held_out("valid")[0])
    yield Term(
        "valid",
        f"On the validation set, which has {num_sentences:,} sentences. In the table of trials it "
        "is the score of one run, on one seed.",
    )
    yield Term(
        mean_heading(findings),
        f"The mean validation score over the model's {findings.result_type.seeds_name}. It decides "
        "which model is best.",
    )
    yield Term(
        "one pass",
        "Running the decoder once, with none of the extras that full decoding may have: reranking "
        "of candidates, a second pass, or merging a token that was output twice by mistake.",
        "one[ -]pass|full decoding",
    )
    yield Term(
        "repeated tokens",
        "The share of output tokens that equal the token before, in one pass. Such doubling is a "
        "typical error of non-autoregressive models.",
    )
    yield Term("lead", "One model's mean score minus another's, on the seeds that both have.")
    yield Term(
        "95% interval",
        "The confidence interval of a lead. If it excludes zero, the lead is clear: statistically "
        "significant. If it includes zero, the lead could be noise.",
        "95% intervals?|clearly",
    )
    yield Term(
        "noise",
        "The chance variation of a score: with the random seed of training, and with which "
        "sentences happen to be in the set that is scored.",
    )
    yield Term(
        "detectable",
        f"The smallest true lead that this study would find to be clear {POWER:.0%} of the time. "
        "More seeds, or more validation sentences, make it smaller.",
        "detect(able)?",
    )
    yield Term(
        "Pareto front", "The trials that no other trial outscores at the same cost or a lower one."
    )
