"""What to tell the user of a run that went wrong."""

from rwkv_web.errors import Message, Option
from rwkv_web.tuning.options import TuneOptions


def after_not_finite(options: TuneOptions, steps_done: int, result_step: int) -> Message:
    if steps_done == 0:
        return Message(
            "The loss or its gradient is not finite in the first step, so nothing was learnt. "
            "Give a lower ",
            Option("learning_rate"),
            ", and check that the model answers as it is.",
        )
    outcome = f"the result is that of step {result_step}" if result_step else "nothing was learnt"
    clipping = "" if options.clip else Message(", and 1 as ", Option("clip"))
    return Message(
        f"The loss stopped being finite after step {steps_done}, so {outcome}. Give ",
        _lower_learning_rate(options),
        clipping,
        ".",
    )


def after_loss_rose(options: TuneOptions, has_held_out: bool) -> Message:
    cause = "The held-out loss only rose" if has_held_out else "The loss rose"
    more_examples = "more examples, or " if has_held_out else ""
    return Message(
        f"{cause}, so the model was better as it was, and nothing was kept. Give {more_examples}",
        _lower_learning_rate(options),
        ".",
    )


def after_flat_gradients() -> Message:
    return Message(
        "This model's state has next to no effect on the loss. Give lora as ", Option("method"), "."
    )


def _lower_learning_rate(options: TuneOptions) -> Message:
    return Message("a lower ", Option("learning_rate"), f", such as {options.learning_rate / 10:g}")
