"""Which step of a run becomes its result."""

from dataclasses import dataclass, replace

from rwkv_web.tuning.datasets.split import DataSplit
from rwkv_web.tuning.options import TuneOptions
from rwkv_web.tuning.progress import TuneProgress
from rwkv_web.tuning.reports import Measurement

# With fewer held-out prompts, even a model that learnt nothing often leads on most of them.
MIN_HELD_OUT_PROMPTS = 10
# By default, the loss on ordinary replies may rise by this share of itself, and by these nats.
ORDINARY_RISE_SHARE = 0.25
ORDINARY_RISE_NATS = 0.001


@dataclass(frozen=True)
class Selection:
    """The rule for the best step: the lowest held-out loss or else the latest, within a limit."""

    by_held_out: bool
    is_limited: bool  # by the loss on ordinary replies
    allowed_rise: float | None  # of that loss, if the caller gave one

    @classmethod
    def of(cls, options: TuneOptions, data: DataSplit) -> "Selection":
        if not data.has_pairs:
            return cls(by_held_out=bool(data.held_out), is_limited=False, allowed_rise=None)
        return cls(
            by_held_out=data.held_out_prompts >= MIN_HELD_OUT_PROMPTS,
            is_limited=options.limits_ordinary_loss,
            allowed_rise=options.ordinary_limit,
        )

    def find_harm(self, measured: Measurement, start: Measurement) -> tuple[float, float] | None:
        """A loss on ordinary replies that has risen by more than it may, before and after.

        The model's own replies also count alone, since unlikely pairs would drown them out.
        """
        for before, after in (
            (start.ordinary_loss, measured.ordinary_loss),
            (start.own_reply_loss, measured.own_reply_loss),
        ):
            if before is not None and after is not None and after - before > self._limit(before):
                return before, after
        return None

    def is_new_best(self, measured: Measurement, progress: TuneProgress) -> bool:
        """Whether a step that was just measured replaces the best so far. The start never does."""
        if measured.step == 0:
            return False
        if self.is_limited and self.find_harm(measured, progress.measurements[0]):
            return False
        if self.by_held_out and progress.best_step:
            best_loss = dict(progress.held_out_losses)[progress.best_step]
            return measured.held_out_loss is not None and measured.held_out_loss < best_loss
        return True

    def choose_again(self, progress: TuneProgress) -> TuneProgress:
        """A saved run under this rule, whose limit may differ from the one that it ran with.

        Only the parameters of its best step and of its latest are left to choose from.
        """
        best = progress.measurement_at(progress.best_step) if progress.best_step else None
        if best and not self.is_new_best(best, replace(progress, best_step=None)):
            progress = replace(progress, best_step=None)
        latest = progress.measurement_at(progress.steps_done)
        if latest and self.is_new_best(latest, progress):
            return progress.with_latest_as_best()
        return progress

    def result_step(self, progress: TuneProgress) -> int:
        """The best step so far. It is 0 if every step that was measured is over the limit."""
        has_rule = self.by_held_out or self.is_limited
        if has_rule and len(progress.measurements) > 1:
            return progress.best_step or 0
        return progress.steps_done

    def limit_decided(self, progress: TuneProgress) -> bool:
        """Whether the limit ruled out a step that would have been the result."""
        if not self.is_limited or len(progress.measurements) < 2:
            return False
        start, *trained = progress.measurements
        favourite = trained[-1]
        if self.by_held_out:
            favourite = min(trained, key=lambda measured: measured.held_out_loss or 0)
        return self.find_harm(favourite, start) is not None

    def _limit(self, first_loss: float) -> float:
        if self.allowed_rise is not None:
            return self.allowed_rise
        return first_loss * ORDINARY_RISE_SHARE + ORDINARY_RISE_NATS
