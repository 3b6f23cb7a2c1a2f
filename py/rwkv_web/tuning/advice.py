"""What to tell the user about a run, in English and as fields."""

from rwkv_web.errors import Message, Option
from rwkv_web.tuning.options import TuneOptions
from rwkv_web.tuning.reports import Advice


def after_not_finite(options: TuneOptions, steps_done: int, result_step: int) -> Advice:
    if steps_done == 0:
        message = Message(
            "The loss or its gradient is not finite in the first step, so nothing was learnt. "
            "Give a lower ",
            Option("learning_rate"),
            ", and check that the model answers as it is.",
        )
    else:
        outcome = f"the result is that of step {result_step}"
        message = Message(
            f"The loss stopped being finite after step {steps_done}, so ",
            outcome if result_step else "nothing was learnt",
            ". Give ",
            _lower_learning_rate(options),
            "" if options.clip else Message(", and 1 as ", Option("clip")),
            ".",
        )
    return Advice("not-finite", {"step": steps_done, "kept": result_step}, message)


def after_loss_rose(options: TuneOptions, by_held_out: bool) -> Advice:
    cause = "The held-out loss only rose" if by_held_out else "The loss rose"
    more_examples = "more examples, or " if by_held_out else ""
    message = Message(
        f"{cause}, so the model was better as it was, and nothing was kept. Give {more_examples}",
        _lower_learning_rate(options),
        ".",
    )
    return Advice("loss-rose", {}, message)


def after_flat_gradients() -> Advice:
    message = Message(
        "This model's state has next to no effect on the loss. Give lora as ", Option("method"), "."
    )
    return Advice("flat-gradients", {}, message)


def after_ordinary_limit(result_step: int) -> Advice:
    steps = "Further steps" if result_step else "Even the first steps"
    outcome = f"the result is that of step {result_step}" if result_step else "nothing was kept"
    message = Message(
        f"{steps} raised the loss on ordinary replies too far, so {outcome}. "
        "To learn more, give more pairs, or a higher ",
        Option("ordinary_limit"),
        ".",
    )
    return Advice("ordinary-limit", {"kept": result_step}, message)


def after_ordinary_rose(options: TuneOptions, before: float, after: float) -> Advice:
    message = Message(
        f"The loss on ordinary replies rose from {before:.3g} to {after:.3g}, so the model may "
        "answer other prompts worse. Give ",
        _lower_learning_rate(options),
        ", or an ",
        Option("ordinary_limit"),
        ".",
    )
    return Advice("ordinary-rose", {"before": before, "after": after}, message)


def on_too_few_pairs(prompts: int, needed: int) -> Advice:
    message = Message(
        "Too few pairs are held out to tell whether the preference carries over to new prompts. "
        f"That takes the pairs of {needed} prompts, and this run held out those of {prompts}."
    )
    return Advice("too-few-pairs", {"prompts": prompts, "needed": needed}, message)


def on_changed_examples(step: int) -> Advice:
    message = Message(
        "rwkv-web 0.1.0 saved this run, and read some of its rows differently. The run went on "
        f"from step {step} with the examples as they are read now, so its losses before that "
        "step may not compare with those after."
    )
    return Advice("examples-changed", {"step": step}, message)


def _lower_learning_rate(options: TuneOptions) -> Message:
    return Message("a lower ", Option("learning_rate"), f", such as {options.learning_rate / 10:g}")
