"""How far a run has come, as a value, and the Adam step that leads to the next such value."""

from dataclasses import dataclass, replace

import numpy as np

from rwkv_web.arrays import Floats

# Adam's constants, as RWKV-PEFT sets them.
BETA_1 = 0.9
BETA_2 = 0.99
EPSILON = 1e-8


@dataclass(frozen=True)
class TuneProgress:
    """The trained parameters as one flat vector, the optimiser's state, and the losses so far."""

    parameters: Floats
    mean: Floats  # Adam's running mean of the gradients
    mean_square: Floats  # and of their squares
    best_parameters: Floats  # as they were after `best_step`
    losses: tuple[float, ...] = ()  # of each step, before its update
    held_out_losses: tuple[tuple[int, float], ...] = ()  # each after the number of steps done

    @classmethod
    def start(cls, parameters: Floats) -> "TuneProgress":
        zeros = np.zeros_like(parameters)
        return cls(parameters, mean=zeros, mean_square=zeros, best_parameters=parameters)

    @property
    def steps_done(self) -> int:
        return len(self.losses)

    @property
    def is_measured(self) -> bool:
        """Whether the held-out loss of the present parameters is known."""
        return bool(self.held_out_losses) and self.held_out_losses[-1][0] == self.steps_done

    @property
    def best_step(self) -> int | None:
        """The step after which the held-out loss was lowest. The start does not count."""
        trained = [(loss, step) for step, loss in self.held_out_losses if step > 0]
        if not trained:
            return None
        _, step = min(trained)
        return step

    def after_step(self, loss: float, gradient: Floats, learning_rate: float) -> "TuneProgress":
        """The progress after one step of Adam."""
        step = self.steps_done + 1
        mean = BETA_1 * self.mean + (1 - BETA_1) * gradient
        mean_square = BETA_2 * self.mean_square + (1 - BETA_2) * gradient**2
        # Both means started at zero, and these divisors take that bias out.
        mean_bias = 1 - BETA_1**step
        square_bias = 1 - BETA_2**step
        change = learning_rate / mean_bias * mean / (np.sqrt(mean_square / square_bias) + EPSILON)
        return replace(
            self,
            parameters=np.subtract(self.parameters, change, dtype=np.float32),
            mean=mean,
            mean_square=mean_square,
            losses=(*self.losses, loss),
        )

    def with_held_out_loss(self, loss: float) -> "TuneProgress":
        """The progress once the present parameters have been measured."""
        measured = replace(self, held_out_losses=(*self.held_out_losses, (self.steps_done, loss)))
        if measured.best_step == self.steps_done:
            return replace(measured, best_parameters=self.parameters)
        return measured
