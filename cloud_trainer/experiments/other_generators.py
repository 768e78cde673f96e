"""The paper's rival generators, a VAE and a GAN, on the teachers' own codec and training loop."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from cloud_trainer.data.dataset import Examples
from cloud_trainer.fitting.loop import fit
from cloud_trainer.fitting.run import Run
from cloud_trainer.fitting.sampling import in_chunks, sampler
from cloud_trainer.generator.codec import Codec
from cloud_trainer.generator.latents import Latents
from cloud_trainer.generator.train import hold_out_pieces, latents_to_learn
from cloud_trainer.settings import TeacherSettings

MAX_CODE = 128
GRADIENT_PENALTY = 1.0  # on real windows, without which the two players circle
VALIDATED = 1000


class Perceptron(nn.Module):
    """Rows and their labels to rows, through two hidden layers and a linear shortcut."""

    def __init__(self, inputs: int, outputs: int, labels: int, width: int) -> None:
        super().__init__()
        self.label = nn.Embedding(labels, width)
        self.enter = nn.Linear(inputs, width)
        self.rest = nn.Sequential(
            nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs)
        )
        self.shortcut = nn.Linear(inputs, outputs, bias=False)
        nn.init.orthogonal_(self.shortcut.weight)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        y: Tensor = self.rest(self.enter(x) + self.label(labels)) + self.shortcut(x)
        return y


class Vae(nn.Module):
    """Conditional on the label. It learns its output's noise, and samples with it."""

    learning_rate = 3e-3

    def __init__(self, size: int, labels: int, width: int) -> None:
        super().__init__()
        self.code = min(size, MAX_CODE)
        self.encoder = Perceptron(size, 2 * self.code, labels, width)
        self.decoder = Perceptron(self.code, size, labels, width)
        self.log_noise = nn.Parameter(torch.full((size,), -1.0))

    def forward(self, labels: Tensor) -> Tensor:
        code = torch.randn(len(labels), self.code, device=labels.device)
        mean: Tensor = self.decoder(code, labels)
        return mean + self.log_noise.exp() * torch.randn_like(mean)

    def loss(self, x: Tensor, labels: Tensor) -> Tensor:
        """The negative evidence lower bound, for each value."""
        mean, log_std = self.encoder(x, labels).chunk(2, 1)
        log_std = 3 * (log_std / 3).tanh() - 1
        error = x - self.decoder(mean + log_std.exp() * torch.randn_like(mean), labels)
        misfit = (error / self.log_noise.exp()).square() / 2 + self.log_noise
        divergence = (mean.square() + (2 * log_std).exp() - 1) / 2 - log_std
        loss: Tensor = misfit.mean() + divergence.sum() / x.numel()
        return loss

    def validation_loss(self, x: Tensor, labels: Tensor) -> Tensor:
        return self.loss(x, labels)


class Gan(nn.Module):
    """Conditional on the label, under the non-saturating loss with an R1 penalty."""

    learning_rate = 5e-4

    def __init__(self, size: int, labels: int, width: int) -> None:
        super().__init__()
        self.code = min(size, MAX_CODE)
        self.generator = Perceptron(self.code, size, labels, width)
        self.critic = Perceptron(size, 1, labels, width)

    def forward(self, labels: Tensor) -> Tensor:
        noise = torch.randn(len(labels), self.code, device=labels.device)
        made: Tensor = self.generator(noise, labels)
        return made

    def loss(self, x: Tensor, labels: Tensor) -> Tensor:
        """Both players' losses in one sum, in which each moves only its own weights."""
        made = self(labels)
        on_real = self.critic(x.requires_grad_(), labels)
        [slope] = torch.autograd.grad(on_real.sum(), x, create_graph=True)
        of_critic = F.softplus(-on_real) + F.softplus(self.critic(made.detach(), labels))
        penalty = GRADIENT_PENALTY / 2 * slope.square().sum(1).mean()
        frozen = {name: weight.detach() for name, weight in self.critic.named_parameters()}
        of_generator = F.softplus(-functional_call(self.critic, frozen, (made, labels)))
        return of_critic.mean() + penalty + of_generator.mean()

    def validation_loss(self, x: Tensor, labels: Tensor) -> Tensor:
        """The energy distance, less its constant: a GAN's own loss says nothing of progress."""
        made = self(labels)
        return 2 * torch.cdist(made, x).mean() - torch.pdist(made).mean()


def train_other_generator(
    run: Run, kind: type[Vae | Gan], codec: Codec, examples: Examples, settings: TeacherSettings
) -> Callable[[Tensor], Tensor]:
    """A function from labels to new windows. It has the teachers' data, batch and steps."""
    stage = kind.__name__.upper()
    training, held_out = latents_to_learn(run, codec, *hold_out_pieces(examples))
    run.reseed(stage)
    network = kind(math.prod(codec.shape), len(examples.names), 8 * settings.width).to(run.device)

    def batches(latents: Latents, size: int) -> Callable[[], tuple[Tensor, Tensor]]:
        draw = sampler(latents.weights, size)
        return lambda: (latents.x_0[(rows := draw())].flatten(1), latents.labels[rows])

    batch = batches(training, settings.batch)
    fixed = batches(held_out, VALIDATED)()
    fit(
        run,
        stage,
        network,
        lambda: network.loss(*batch()),
        steps=settings.shared_steps,
        learning_rate=kind.learning_rate,
        validate=lambda: network.validation_loss(*fixed),
    )

    def sample(labels: Tensor) -> Tensor:
        return codec.decode(network(labels).unflatten(1, codec.shape), labels)

    return lambda labels: in_chunks(sample, run.device, labels)
