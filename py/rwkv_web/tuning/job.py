"""Everything that a tuning run needs, checked and read before any work on the back end."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any

from rwkv_web.errors import FileError, Option, OptionError
from rwkv_web.loaded import LoadedModel
from rwkv_web.runtime import Runner
from rwkv_web.tuning.datasets.reader import READER_OPTIONS, DatasetReader
from rwkv_web.tuning.datasets.rows.first_release import as_first_release_read
from rwkv_web.tuning.datasets.split import DataSplit, read_split
from rwkv_web.tuning.example import Example, Pair, Sample
from rwkv_web.tuning.methods import TuningMethod, method_of
from rwkv_web.tuning.options import TuneOptions, read_options
from rwkv_web.tuning.ordinary import OwnReplies
from rwkv_web.tuning.progress import TuneProgress
from rwkv_web.tuning.saved_run import open_saved_run, restore_progress
from rwkv_web.tuning.selection import Selection
from rwkv_web.tuning.start_state import open_start_state

_PAIR_OPTIONS = ("beta", "ordinary", "ordinary_limit", "choices")
MIN_PAIR_CHUNK_TOKENS = 32  # so that short pairs do not have the ordinary replies read in crumbs


@dataclass(frozen=True)
class TuningJob:
    """A run that is ready to begin, or to go on."""

    runner: Runner
    options: TuneOptions
    method: TuningMethod
    data: DataSplit
    selection: Selection
    given_ordinary: list[Example]  # the caller's ordinary replies, for pairs
    own_replies: OwnReplies | None  # without those, if the model has a tokenizer
    identity: str  # which a saved run must have to be resumed
    progress: TuneProgress  # to go on from
    is_read_differently: bool  # whether 0.1.0, which saved the run, made other examples of its rows

    @property
    def longest_input(self) -> int:
        """The most tokens that are read without a break. A pair has one where it branches."""
        lengths = []
        for sample in (*self.data.training, *self.data.held_out):
            if isinstance(sample, Pair):
                lengths += [MIN_PAIR_CHUNK_TOKENS, sample.shared_inputs]
                lengths += [branch.inputs for branch in sample.branches]
            else:
                lengths.append(sample.inputs)
        return max(lengths)

    def batch_at(self, steps_done: int) -> list[Sample]:
        examples = self.data.training
        return [examples[index] for index in self.options.batch_indices(steps_done, len(examples))]


async def prepare_job(model: LoadedModel, examples: object, given: Mapping[str, Any]) -> TuningJob:
    """Check the options of `Engine.tune`, and read the examples."""
    given = {name: value for name, value in given.items() if value is not None}
    pair_options = [name for name in _PAIR_OPTIONS if given.get(name, False) is not False]
    given.setdefault("choices", "beta" in given)  # which means nothing without pairs
    reading = {name: given.pop(name, None) for name in READER_OPTIONS}
    reader = DatasetReader(model, **reading)
    max_length = given.pop("max_length", None)
    held_out = given.pop("held_out", None)
    ordinary = given.pop("ordinary", None)
    state = given.pop("state", None)
    # A wrong option, or a model that cannot be tuned, is refused before the examples are read.
    method_of(model.runner, read_options(given, example_count=1))

    data = await read_split(reader, examples, max_length, held_out)
    if pair_options and not data.has_pairs:
        raise OptionError(
            Option(pair_options[0]),
            " belongs to pairs of a chosen and a rejected reply, and these are ordinary examples. "
            "Leave it out.",
        )
    options = read_options(given, len(data.training), data.has_pairs)
    start = await open_start_state(model, state)
    method = method_of(model.runner, options, start)

    given_ordinary = []
    own_replies = None
    if ordinary is not None:
        given_ordinary = await _read_ordinary(reader, ordinary, max_length)
    elif data.has_pairs and model.base.tokenizer:
        own_replies = OwnReplies(model, start, reader)

    fingerprint = model.fingerprint_from(start)
    identity = _identify_run(fingerprint, method, options, data, given_ordinary)

    async def identity_in_first_release() -> str | None:
        old_reader = DatasetReader(model, as_first_release_read, **reading)
        try:
            old_data = await read_split(old_reader, examples, max_length, held_out)
        except (OptionError, FileError):  # it would not have taken these rows
            return None
        old_options = read_options(given, len(old_data.training))
        return _identify_run(fingerprint, method, old_options, old_data, [])

    selection = Selection.of(options, data)
    progress = TuneProgress.start(method.initial())
    is_read_differently = False
    if options.resume is not None:
        progress, is_read_differently = await _resume(
            options.resume, method, identity, identity_in_first_release
        )
        progress = selection.choose_again(progress)
    return TuningJob(
        runner=model.runner,
        options=options,
        method=method,
        data=data,
        selection=selection,
        given_ordinary=given_ordinary,
        own_replies=own_replies,
        identity=identity,
        progress=progress,
        is_read_differently=is_read_differently,
    )


async def _resume(
    resume: object,
    method: TuningMethod,
    identity: str,
    identity_in_first_release: Callable[[], Awaitable[str | None]],
) -> tuple[TuneProgress, bool]:
    """A saved run's progress, and whether the release that saved it read its rows differently."""
    saved = open_saved_run(resume)
    if saved.identity == identity:
        return restore_progress(saved, method.size), False
    if saved.version == 1 and saved.identity == await identity_in_first_release():
        # Its held-out losses were of other tokens, so it is measured afresh.
        return replace(restore_progress(saved, method.size), measurements=(), best_step=None), True
    raise OptionError(
        "This run was saved with another model, other examples, or another method, rank, alpha, "
        "choice of matrices, batch, seed or beta. Give the same, or leave ",
        Option("resume"),
        " out.",
    )


async def _read_ordinary(
    reader: DatasetReader, ordinary: object, max_length: object
) -> list[Example]:
    """The examples that the option `ordinary` names. Of pairs, their chosen replies."""
    dataset = await reader.read(ordinary, max_length)
    return [sample.sides[0] for sample in dataset.examples]


def _identify_run(
    fingerprint: str,
    method: TuningMethod,
    options: TuneOptions,
    data: DataSplit,
    ordinary: list[Example],
) -> str:
    """A hash of all that must stay the same when a run resumes. Saved runs hold it."""
    trained_names = [each.name for each in method.trained]
    settings = (trained_names, options.rank, options.alpha, options.batch, options.seed)
    digest = sha256(repr((fingerprint, settings, len(data.training))).encode())
    if data.has_pairs:
        digest.update(repr((options.beta, len(data.held_out))).encode())
    for sample in (*data.training, *data.held_out, *ordinary):
        for example in sample.sides:
            digest.update(b"%d " % len(example.tokens))
            digest.update(example.tokens.tobytes())
            digest.update(example.scored.tobytes())
    return digest.hexdigest()
