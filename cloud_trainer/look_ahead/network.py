"""The forecaster, and the way from an answer to later intentions."""

import torch
from torch import Tensor, nn

from cloud_trainer.data.dataset import HORIZON, Directions, Examples
from cloud_trainer.data.features import Columns, robust_scale
from cloud_trainer.fitting.sampling import in_chunks
from cloud_trainer.recognizer.bigru import BiGruAttention
from cloud_trainer.recognizer.layers import Dense
from cloud_trainer.recognizer.network import ShippedRecognizer
from cloud_trainer.recognizer.operations import batch_first, softmax_first
from cloud_trainer.recognizer.signals import Encoder, StepInputs

HISTORY = 12  # the latest steps that a forecast reads; each one lengthens the unrolled graph


class Forecaster(nn.Module):
    """A BiGRU that gives how far each continuous feature will have moved at each later step."""

    def __init__(self, examples: Examples, width: int) -> None:
        super().__init__()
        # It must see which way a turn goes, to say where it leads.
        any_side = Directions(handed=tuple(examples.schema.features))
        self.encoder = Encoder(examples.schema, examples.directions | any_side)
        self.columns = Columns(examples.schema)
        sample = self.encoder.steps(examples.windows[:, -HISTORY:])
        self.step_inputs = StepInputs(sample)
        self.sequence = BiGruAttention(self.step_inputs.channels, width)
        self.past = min(HORIZON, len(sample.changes))
        movements = self.movements(examples.windows, examples.later_steps)
        self.unit = nn.Buffer(robust_scale(movements[:, 0]))
        # Movements, and shares of the latest changes to repeat, which stay right at any scale.
        outputs = (1 + self.past) * HORIZON * self.columns.count
        self.predict = Dense(self.sequence.outputs, outputs, gain=0.0)

    def forward(self, windows: Tensor) -> Tensor:
        """The movements, [batch, HORIZON, continuous]."""
        signals = self.encoder.steps(windows[:, -HISTORY:])
        state = self.sequence(self.step_inputs(signals))
        # [1 + past, HORIZON, continuous, batch]
        outputs = self.predict(state).unflatten(0, (-1, HORIZON, self.columns.count))
        movements: Tensor = outputs[0] * self.unit[:, None]
        if self.past:
            latest = signals.changes[-self.past :, None]  # [past, 1, continuous, batch]
            movements = movements + (outputs[1:] * latest).sum(0)
        return movements.permute(2, 0, 1)

    def movements(self, windows: Tensor, later_steps: Tensor) -> Tensor:
        """The true movements, from each window's last step to its raw `later_steps`."""
        last = self.columns.continuous(windows[:, -1:])
        return self.columns.difference(self.columns.continuous(later_steps), last)

    def steps_after(self, windows: Tensor, movements: Tensor) -> Tensor:
        """The raw steps that movements lead to, [batch, HORIZON, features]. Categories are held."""
        held = [windows[:, -1:, index].expand(-1, HORIZON) for index in self.columns.categories]
        return self.columns.join(self.columns.continuous(windows[:, -1:]) + movements, held)


class Transitions(nn.Module):
    """The chance of each later intention given the present one: [batch, HORIZON, now, later].

    Args:
        forecaster: It reads the same steps, on the same scales.
        steps: In a window.
        width: Of its hidden layer.
        counts: [HORIZON, now, later], the rates to start from.
    """

    def __init__(self, forecaster: Forecaster, steps: int, width: int, counts: Tensor) -> None:
        super().__init__()
        labels = counts.shape[-1]
        self.encoder = forecaster.encoder
        self.step_inputs = forecaster.step_inputs
        self.hidden = Dense(min(steps, HISTORY) * self.step_inputs.channels, width)
        self.signs = Dense(width, HORIZON * 2 * labels, gain=0.0)  # of leaving, and of arriving
        usual = counts.log().log_softmax(-1).permute(2, 0, 1)
        self.usual = nn.Parameter(usual[..., None].contiguous())
        self.is_change = nn.Buffer(1 - torch.eye(labels)[:, None, :, None])
        self.later_last = nn.Buffer(torch.arange(usual.numel()).view(labels, -1).T.flatten())

    def forward(self, windows: Tensor) -> Tensor:
        chances = softmax_first(self.logits(windows))
        labels = len(chances)
        reordered = chances.flatten(0, 2).index_select(0, self.later_last)
        return batch_first(torch.unflatten(reordered, 0, (HORIZON, labels, labels)))

    def logits(self, windows: Tensor) -> Tensor:
        """[later, HORIZON, now, batch]."""
        steps = self.step_inputs(self.encoder.steps(windows[:, -HISTORY:]))
        leaving, arriving = self.signs(self.hidden(steps.flatten(0, 1)).relu()).chunk(2)
        leaving = leaving.unflatten(0, (HORIZON, -1))
        arriving = arriving.unflatten(0, (-1, HORIZON, 1))
        logits: Tensor = self.usual + self.is_change * (leaving + arriving)
        return logits


class Outlook(nn.Module):
    """What follows a window, whatever its label is taken to be."""

    def __init__(self, forecaster: Forecaster, transitions: Transitions) -> None:
        super().__init__()
        self.forecaster = forecaster
        self.transitions = transitions

    def forward(self, windows: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """From the `present` probabilities: those ahead, and the forecast."""
        ahead = (present[:, None, :, None] * self.transitions(windows)).sum(2)
        return ahead, self.forecaster.steps_after(windows, self.forecaster(windows))

    def predict(self, windows: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """[n, HORIZON, labels] and [n, HORIZON, features], on the CPU."""

        def side_by_side(*inputs: Tensor) -> Tensor:
            return torch.cat(self(*inputs), -1)

        both = in_chunks(side_by_side, self.forecaster.unit.device, windows, present)
        return both[..., : present.shape[1]], both[..., present.shape[1] :]


class ShippedLookAhead(nn.Module):
    """The graph that ships. Its `ahead` goes on from the window's own answer."""

    def __init__(self, recognizer: ShippedRecognizer, outlook: Outlook) -> None:
        super().__init__()
        self.recognizer = recognizer
        self.outlook = outlook

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        present = self.recognizer.probabilities(self.recognizer.network.encoder(windows))
        outputs: tuple[Tensor, Tensor] = self.outlook(windows, present)
        return outputs
