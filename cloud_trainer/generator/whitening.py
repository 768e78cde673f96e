"""Taking out the linear relations between features, such as that of climb and altitude."""

import torch
from sklearn.covariance import ledoit_wolf_shrinkage
from torch import Tensor, nn

BLOCK_VALUES = 192  # whitened together; a longer window goes in blocks of steps
MIN_SHRINKAGE = 1e-3


class Whitening(nn.Module):
    """[batch, steps, columns] to and from values that are uncorrelated, and as like them as can be.

    The fewer the windows of the sample, the less of their correlations it believes.
    """

    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        _, steps, columns = sample.shape
        self.block = min(steps, max(1, BLOCK_VALUES // columns)) * columns
        parts = sample.flatten(1).double().split(self.block, 1)
        roots = torch.eye(self.block).repeat(len(parts), 1, 1)
        for root, part in zip(roots, parts, strict=True):
            size = part.shape[1]
            root[:size, :size] = _root_of_correlations(part)
        self.roots = nn.Buffer(roots)
        self.inverses = nn.Buffer(roots.inverse())

    def encode(self, values: Tensor) -> Tensor:
        return self._multiply(values, self.inverses)

    def decode(self, white: Tensor) -> Tensor:
        return self._multiply(white, self.roots)

    def _multiply(self, values: Tensor, matrices: Tensor) -> Tensor:
        parts = zip(values.flatten(1).split(self.block, 1), matrices, strict=True)
        products = [part @ matrix[: part.shape[1], : part.shape[1]] for part, matrix in parts]
        return torch.cat(products, 1).view_as(values)


def _root_of_correlations(values: Tensor) -> Tensor:
    standard = values / values.square().mean(0).sqrt().clamp(min=1e-6)
    shrinkage = max(ledoit_wolf_shrinkage(standard.numpy(), assume_centered=True), MIN_SHRINKAGE)
    correlations = (1 - shrinkage) * standard.T @ standard / len(standard)
    variances, axes = torch.linalg.eigh(correlations.fill_diagonal_(1))
    root: Tensor = axes * variances.sqrt() @ axes.T
    return root
