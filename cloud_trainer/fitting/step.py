"""One optimiser step, replayed from a CUDA graph on a GPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cloud_trainer.fitting.distributed import Ranks


class Step:
    """AdamW on `loss()`, which draws its own batch, and a running average of the weights."""

    def __init__(
        self, module: nn.Module, loss: Callable[[], Tensor], weight_decay: float, ranks: Ranks
    ) -> None:
        self.loss = loss
        self.ranks = ranks
        self.weights = list(module.parameters())
        self.averages = [weight.detach().clone() for weight in self.weights]
        self.learning_rate = torch.zeros((), device=ranks.device)
        self.ema_rate = torch.zeros((), device=ranks.device)
        self.total_loss = torch.zeros((), device=ranks.device)
        self.capturable = ranks.device.type == "cuda" and ranks.size == 1
        self.optimizer = torch.optim.AdamW(
            self.weights,
            self.learning_rate,
            (0.9, 0.99),
            weight_decay=weight_decay,
            fused=True,
            capturable=self.capturable,
        )
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, learning_rate: float, ema_rate: float) -> None:
        """Update the weights once. `ema_rate` is the share that they then get in the average."""
        self.learning_rate.fill_(learning_rate)
        self.ema_rate.fill_(ema_rate)
        if not self.capturable:
            self._update()
        elif self.graph is None:
            self.graph = self._update_and_capture()
        else:
            self.graph.replay()

    def _update_and_capture(self) -> torch.cuda.CUDAGraph:
        # A real step, on the capture's stream, makes the handles and state that a capture cannot.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._update()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            self._update()  # only recorded
        return graph

    def _update(self) -> None:
        self.optimizer.zero_grad()
        loss = self.loss()
        loss.backward()
        self.ranks.average([weight.grad for weight in self.weights if weight.grad is not None])
        self.optimizer.step()
        with torch.no_grad():
            # torch's swa_utils takes its rate from the host, so a graph would freeze it.
            for weight, average in zip(self.weights, self.averages, strict=True):
                average.lerp_(weight, self.ema_rate)
            self.total_loss += loss

    def swap_in_averages(self) -> None:
        """Exchange the weights and their averages, in place, so that a graph stays valid."""
        for weight, average in zip(self.weights, self.averages, strict=True):
            held = weight.detach().clone()
            weight.data.copy_(average)
            average.copy_(held)

    def state(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict()["state"], "averages": self.averages}

    def restore(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state["optimizer"]})
        self.optimizer.param_groups[0]["lr"] = self.learning_rate  # loading replaced it with a copy
        for average, saved in zip(self.averages, state["averages"], strict=True):
            average.copy_(saved)
