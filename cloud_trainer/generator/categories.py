"""A category's course through a window, as standard normal scores of a Markov chain."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

POOLED_WINDOWS = 2.0  # a label's rates are shrunk as if by so many windows of all the labels
FAR = 1e9  # stands for an infinite score
EDGE = 1e-4  # no share is drawn nearer to 0 or 1


class CategoryChain(nn.Module):
    """Values, [batch, steps], to and from scores of the same shape, by each label's own rates.

    A step's score falls in one of several slots: one for each value, and between them one that
    keeps the value before. So plain noise decodes to as few changes as there should be.
    """

    def __init__(self, values: Tensor, size: int, labels: Tensor, label_count: int) -> None:
        super().__init__()
        self.keeps = size // 2  # that slot's number
        is_value = F.one_hot(values.long(), size).double()  # [n, steps, size]
        could_arrive = 1 - is_value[:, :-1]

        def rates(happened: Tensor, possible: Tensor) -> Tensor:
            """[labels, size], from each window's counts."""

            def by_label(counts: Tensor) -> Tensor:
                pooled = POOLED_WINDOWS * counts.mean(0).expand(label_count, -1)
                return pooled.index_add(0, labels, counts)

            return by_label(happened) / by_label(possible).clamp(min=1e-9)

        first = rates(is_value[:, 0], torch.ones_like(is_value[:, 0]))
        later = rates((is_value[:, 1:] * could_arrive).sum(1), could_arrive.sum(1))
        widths = torch.stack([first, later], 1)  # [labels, 2, size]
        kept = (1 - widths.sum(-1, keepdim=True)).clamp(min=0)
        kept[:, 0] = 0
        widths = torch.cat([widths[..., : self.keeps], kept, widths[..., self.keeps :]], -1)
        shares = F.pad(widths.cumsum(-1), (1, 0))
        shares /= shares[..., -1:].clone()
        self.shares = nn.Buffer(shares.float())  # [labels, 2, slots + 1]
        edges = torch.special.ndtri(shares[..., 1:-1]).clamp(-FAR, FAR)
        self.edges = nn.Buffer(edges.flatten(1).float())
        self.is_later = nn.Buffer(torch.arange(values.shape[1]).clamp(max=1))

    def encode(self, values: Tensor, labels: Tensor) -> Tensor:
        """A random score from all that decode to each value."""
        shares = self.shares[labels][:, self.is_later]  # [batch, steps, slots + 1]
        slot = (values + (values >= self.keeps)).long()[..., None]
        widths = shares.diff()
        own, kept = widths.gather(-1, slot), widths[..., self.keeps, None]
        is_same = (values == values.roll(1, 1))[..., None]
        slot = slot.where(~is_same | (torch.rand_like(own) * (own + kept) >= kept), self.keeps)
        share = shares.gather(-1, slot) + torch.rand_like(own) * widths.gather(-1, slot)
        scores: Tensor = torch.special.ndtri(share[..., 0].clamp(EDGE, 1 - EDGE))
        return scores

    def decode(self, scores: Tensor, labels: Tensor, known: Tensor | None = None) -> Tensor:
        """`known`, [batch, fewer steps], are the values to begin with."""
        edges = F.embedding(labels, self.edges).unflatten(1, (2, -1)).index_select(1, self.is_later)
        slot = (scores[..., None] > edges).to(scores.dtype).sum(-1)
        values = torch.where(slot == self.keeps, -1.0, slot - (slot > self.keeps).to(slot.dtype))
        if known is not None:
            values = torch.cat([known, values[:, known.shape[1] :]], 1)
        # Each pass fills from twice as far back, since an exported graph has no loop.
        for back in (2**power for power in range((scores.shape[1] - 1).bit_length())):
            earlier = torch.cat([values[:, :back], values[:, :-back]], 1)
            values = torch.where(values < 0, earlier, values)
        return values
