"""A run's figures for its caller, and the advice that follows from them."""

from rwkv_web.tuning import advice
from rwkv_web.tuning.job import TuningJob
from rwkv_web.tuning.progress import TuneProgress
from rwkv_web.tuning.reports import Advice, PreferenceReport, StopCause
from rwkv_web.tuning.selection import MIN_HELD_OUT_PROMPTS


def report_preference(
    job: TuningJob, progress: TuneProgress, result_step: int
) -> PreferenceReport | None:
    """The measurements so far, if the examples are pairs."""
    if not job.data.has_pairs:
        return None
    return PreferenceReport(
        beta=job.options.beta,
        pairs=len(job.data.training),
        held_out_pairs=len(job.data.held_out),
        too_few=not job.selection.by_held_out,
        measurements=list(progress.measurements),
        before=progress.measurement_at(0),
        after=progress.measurement_at(result_step),
    )


def find_problem(
    job: TuningJob,
    progress: TuneProgress,
    stopped: StopCause | None,
    result_step: int,
    is_worse: bool,
) -> Advice | None:
    """What went wrong with a run that has ended, if anything did."""
    options = job.options
    selection = job.selection
    if stopped == "not-finite":
        return advice.after_not_finite(options, progress.steps_done, result_step)
    if options.method == "state" and progress.steps_done and progress.is_flat:
        return advice.after_flat_gradients()
    if is_worse:
        return advice.after_loss_rose(options, selection.by_held_out)
    if result_step == 0:
        return _on_ordinary_loss(job, progress, result_step)
    return None


def find_remarks(job: TuningJob, progress: TuneProgress, result_step: int) -> list[Advice]:
    """What else a user should know about a run."""
    remarks = []
    on_ordinary_loss = _on_ordinary_loss(job, progress, result_step)
    if on_ordinary_loss and result_step > 0:
        remarks.append(on_ordinary_loss)
    if job.data.has_pairs and not job.selection.by_held_out:
        remarks.append(advice.on_too_few_pairs(job.data.held_out_prompts, MIN_HELD_OUT_PROMPTS))
    if job.is_read_differently:
        remarks.append(advice.on_changed_examples(job.progress.steps_done))
    return remarks


def _on_ordinary_loss(job: TuningJob, progress: TuneProgress, result_step: int) -> Advice | None:
    """That the limit chose the result's step or, without a limit, that the result is over it."""
    if job.selection.limit_decided(progress):
        return advice.after_ordinary_limit(result_step)
    start = progress.measurement_at(0)
    result = progress.measurement_at(result_step)
    harm = job.selection.find_harm(result, start) if start and result else None
    return advice.after_ordinary_rose(job.options, *harm) if harm else None
