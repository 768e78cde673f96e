"""A bidirectional GRU with attention over the steps, with the batch as the last axis."""

import math

import torch
from torch import Tensor, nn

from cloud_trainer.recognizer.layers import Dense
from cloud_trainer.recognizer.operations import softmax_first, sum_first


class StepAttention(nn.Module):
    """States, [steps, width, batch], to [2 * width, batch]: their attended sum, and the last."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = Dense(width, width // 2)
        self.score = Dense(width // 2, 1)

    def forward(self, states: Tensor) -> Tensor:
        attention = softmax_first(self.score(self.key(states).tanh()))  # [steps, 1, batch]
        return torch.cat([sum_first(attention * states), states[-1]])


class BiGruAttention(nn.Module):
    """[steps, inputs, batch] to [outputs, batch]: the attended states, and the last step's.

    The cell is unrolled, both directions at once, because TensorRT turns an ONNX GRU into a loop
    that a CUDA graph may not capture.
    """

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.outputs = 4 * width
        self.from_input = Dense(inputs, 6 * width, gain=2.0)
        self.from_state = nn.Parameter(torch.randn(2, 3 * width, width) / math.sqrt(width))
        self.attention = StepAttention(2 * width)

    def forward(self, steps: Tensor) -> Tensor:
        attended: Tensor = self.attention(self.states(steps))
        return attended

    def states(self, steps: Tensor) -> Tensor:
        """Both directions' states at each step, [steps, 2 * width, batch]."""
        forwards, backwards = self.from_input(steps).chunk(2, 1)
        inputs = torch.stack([forwards, backwards.flip(0)], 1)  # [steps, 2, 3 * width, batch]
        state = 0 * inputs[0, :, : self.width]  # [2, width, batch]
        sizes = [2 * self.width, self.width]
        history = []
        for step in inputs.unbind(0):
            gates, candidate = step.split(sizes, 1)
            state_gates, state_candidate = (self.from_state @ state).split(sizes, 1)
            reset, update = (gates + state_gates).sigmoid().chunk(2, 1)
            candidate = (candidate + reset * state_candidate).tanh()
            state = candidate + update * (state - candidate)
            history.append(state)
        forwards, backwards = torch.stack(history).unbind(1)
        return torch.cat([forwards, backwards.flip(0)], 1)
