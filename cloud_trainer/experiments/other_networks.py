"""The paper's rival networks. Each takes the place of the blocks, thresholds and graph."""

from torch import Tensor, nn

from cloud_trainer.recognizer.bigru import BiGruAttention, StepAttention
from cloud_trainer.recognizer.layers import TemporalBlock
from cloud_trainer.recognizer.network import Reader
from cloud_trainer.settings import RecognizerSettings


class LstmAttention(nn.Module):
    """Its one direction is as wide as the BiGRU's two."""

    def __init__(self, steps: int, inputs: int, settings: RecognizerSettings) -> None:
        super().__init__()
        width = 2 * settings.recurrent_width
        self.lstm = nn.LSTM(inputs, width)
        self.attention = StepAttention(width)
        self.outputs = 2 * width

    def forward(self, steps: Tensor) -> Tensor:
        states, _ = self.lstm(steps.mT)  # [steps, batch, width]
        attended: Tensor = self.attention(states.mT)
        return attended


class TcnBiGruAttention(nn.Sequential):
    """Dilated causal convolutions, whose steps a BiGRU with attention then reads."""

    def __init__(self, steps: int, inputs: int, settings: RecognizerSettings) -> None:
        channels = 2 * settings.channels
        bigru = BiGruAttention(channels, settings.recurrent_width)
        blocks = TemporalBlock(steps, inputs, channels), TemporalBlock(steps, channels, channels)
        super().__init__(*blocks, bigru)
        self.outputs = bigru.outputs


OTHER_NETWORKS: dict[str, Reader] = {
    "LSTM with attention": LstmAttention,
    "TCN, BiGRU and attention": TcnBiGruAttention,
}
