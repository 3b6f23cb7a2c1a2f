"""How far a run has come, as a value, and the Adam step that leads to the next such value."""

from dataclasses import dataclass, replace

import numpy as np

from rwkv_web.arrays import Floats
from rwkv_web.tuning.example import Example
from rwkv_web.tuning.reports import Measurement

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
    measurements: tuple[Measurement, ...] = ()  # the first is of the start
    best_step: int | None = None  # among those that were measured. The start does not count.
    is_flat: bool = True  # whether no step so far had a gradient to speak of
    own_replies: tuple[Example, ...] = ()  # of the starting model: see ordinary.py

    @classmethod
    def start(cls, parameters: Floats) -> "TuneProgress":
        zeros = np.zeros_like(parameters)
        return cls(parameters, mean=zeros, mean_square=zeros, best_parameters=parameters)

    @property
    def steps_done(self) -> int:
        return len(self.losses)

    @property
    def held_out_losses(self) -> list[tuple[int, float]]:
        """Each after the number of steps done."""
        losses = [(each.step, each.held_out_loss) for each in self.measurements]
        return [(step, loss) for step, loss in losses if loss is not None]

    def measurement_at(self, step: int) -> Measurement | None:
        return next((each for each in self.measurements if each.step == step), None)

    def parameters_at(self, step: int) -> Floats:
        """The parameters of the best step, or of the latest."""
        return self.best_parameters if step == self.best_step else self.parameters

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

    def with_measurement(self, measurement: Measurement, is_best: bool) -> "TuneProgress":
        """The progress once a step has been measured. Only the latest can become the best."""
        measured = replace(self, measurements=(*self.measurements, measurement))
        return measured.with_latest_as_best() if is_best else measured

    def with_latest_as_best(self) -> "TuneProgress":
        return replace(self, best_step=self.steps_done, best_parameters=self.parameters)
