"""The step changes of windows, as standard normal residuals."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cloud_trainer.data.features import robust_scale

LINEAR_RANGE = 12.0  # changes beyond this many typical ones are compressed
HIDDEN = 64
SPARSITY = 10.0  # a Laplace prior on the weights
MAX_INDEPENDENT = 5000  # windows; more than this overlap too much to outweigh the prior any further


class ChangeResiduals(nn.Module):
    """Changes, [batch, steps - 1, continuous], as standard normal residuals, given a context.

    Each feature's changes are whitened, and lose the mean and deviation that a small network
    predicts. Trained by likelihood, it finds tight laws such as "distance falls as fast as the
    speed" from a few hundred windows. A denoiser memorises before its squared error sees them.
    """

    def __init__(self, changes: Tensor, context_width: int) -> None:
        super().__init__()
        self.shape = changes.shape[1:]
        self.sparsity = SPARSITY / min(len(changes), MAX_INDEPENDENT)
        self.scale = nn.Buffer(LINEAR_RANGE * robust_scale(changes))
        squashed = (changes / self.scale).asinh()
        self.limit = nn.Buffer(1.1 * squashed.abs().amax((0, 1)))

        products = torch.einsum("bsc,btc->cst", squashed, squashed)
        variances, axes = torch.linalg.eigh(products.double() / len(changes))
        floored = variances.clamp(min=0) + 1e-3 * variances.mean(-1, keepdim=True) + 1e-12
        self.axes = nn.Buffer(axes.float())  # [continuous, steps - 1, components]
        self.stds = nn.Buffer(floored.sqrt().float().T)  # [components, continuous]

        self.hidden = nn.Linear(context_width, 2 * HIDDEN)
        self.predict = nn.Linear(HIDDEN + context_width, 2 * self.shape.numel())
        nn.init.zeros_(self.predict.weight)
        nn.init.zeros_(self.predict.bias)

    def components(self, changes: Tensor) -> Tensor:
        """The whitened principal components of each feature's changes."""
        return _rotate(self.axes.mT, (changes / self.scale).asinh()) / self.stds

    def loss(self, components: Tensor, context: Tensor) -> Tensor:
        """Each window's negative log-likelihood."""
        mean, log_std = self._moments(context)
        standard = (components - mean) / log_std.exp()
        return (standard.square() / 2 + log_std).sum((1, 2))

    def penalty(self) -> Tensor:
        return self.sparsity * (self.hidden.weight.abs().sum() + self.predict.weight.abs().sum())

    def encode(self, changes: Tensor, context: Tensor) -> Tensor:
        mean, log_std = self._moments(context)
        return _rotate(self.axes, (self.components(changes) - mean) / log_std.exp())

    def decode(self, residuals: Tensor, context: Tensor) -> Tensor:
        mean, log_std = self._moments(context)
        components = _rotate(self.axes.mT, residuals) * log_std.exp() + mean
        squashed = _rotate(self.axes, components * self.stds)
        growth = squashed.maximum(-self.limit).minimum(self.limit).exp()
        return (growth - 1 / growth) * (self.scale / 2)  # sinh

    def _moments(self, context: Tensor) -> tuple[Tensor, Tensor]:
        """Each component's mean and log deviation."""
        gate, value = self.hidden(context).chunk(2, -1)
        features = torch.cat([F.silu(gate) * value, context], -1)
        mean, log_std = self.predict(features).chunk(2, -1)
        return mean.unflatten(1, self.shape), 3 * (log_std.unflatten(1, self.shape) / 3).tanh()


def _rotate(axes: Tensor, changes: Tensor) -> Tensor:
    """Multiply each feature's steps, in [batch, steps, features], by that feature's matrix."""
    by_feature = changes.permute(2, 1, 0)  # [features, steps, batch]
    return (axes @ by_feature).permute(2, 1, 0)
