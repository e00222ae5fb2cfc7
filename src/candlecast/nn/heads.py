"""Heads, which map a backbone's output to a forecast. Each defines its loss, so any backbone takes any head."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from candlecast.nn.layers import Dense
from candlecast.nn.quantile_layout import HIDDEN_WIDTH, LOG_GAP_RANGE, build_cumulation_matrix


class Head(nn.Module, ABC):
    """The base class of heads. A subclass also implements `forward(hidden, covariates)`."""

    @abstractmethod
    def compute_loss(self, output: Tensor, targets: Tensor) -> Tensor:
        """Return the mean loss of a batch."""

    def compute_accuracy(self, output: Tensor, targets: Tensor) -> Tensor | None:
        """Return the fraction of correct predictions in a batch, or None if the head is not a classifier."""
        return None


class _LinearHead(Head):
    def __init__(self, width: int, horizon: int) -> None:
        super().__init__()
        self.output = Dense(width, horizon)

    def forward(self, hidden: Tensor, covariates: Tensor | None = None) -> Tensor:
        """Map (batch, width) to (batch, step)."""
        return self.output.forward(hidden)


class PointHead(_LinearHead):
    """Predicts one value per step. `loss` is `mse` or `mae`."""

    def __init__(self, width: int, horizon: int, loss: str = "mse") -> None:
        super().__init__(width, horizon)
        self.loss_name = loss
        self._loss = {"mse": functional.mse_loss, "mae": functional.l1_loss}[loss]

    def compute_loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return self._loss(output, targets)


class DirectionHead(_LinearHead):
    """Predicts the log odds of a rise at each step. Targets are 1 for a rise and 0 otherwise."""

    loss_name = "log_loss"
    _INITIAL_GAIN = 0.1  # Large initial log odds are noise, and training would remove it by killing the ReLUs below.

    def __init__(self, width: int, horizon: int) -> None:
        super().__init__(width, horizon)
        self.output.weight.detach().mul_(self._INITIAL_GAIN)

    def compute_loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(output, targets)

    def compute_accuracy(self, output: Tensor, targets: Tensor) -> Tensor:
        return ((output > 0) == (targets > 0.5)).float().mean()


class RankingHead(Head):
    """Predicts standardised returns from the backbone's output and the covariates, under the squared error."""

    _WIDTH = 64

    def __init__(self, width: int, covariate_count: int, horizon_count: int) -> None:
        super().__init__()
        self.dense = nn.Linear(width + covariate_count, self._WIDTH)
        self.output = nn.Linear(self._WIDTH, horizon_count)

    def forward(self, hidden: Tensor, covariates: Tensor) -> Tensor:
        """Map `hidden`, (batch, width), and `covariates`, (batch, 1, covariate), to (batch, horizon)."""
        return self.output.forward(functional.silu(self.dense(torch.cat([hidden, covariates[:, 0]], dim=1))))

    def compute_loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(output, targets)


class QuantileHead(Head):
    """Predicts quantiles as a correction to fixed initial quantiles, under the pinball loss.

    The correction is initialised to zero, so training starts from a valid forecast. The step is a covariate rather than
    an output dimension, so the same weights serve every horizon. `backends.dense` implements the same computation in
    NumPy.
    """

    levels: Tensor
    gaps: Tensor
    cumulation: Tensor

    def __init__(
        self, width: int, covariates: int, levels: Sequence[float], start: Sequence[float], *, centred: bool = False
    ) -> None:
        """`start` holds the initial quantile at each of `levels`. If `centred`, the median is fixed at zero."""
        super().__init__()
        self.centred = centred
        self.state = nn.Linear(width, HIDDEN_WIDTH)
        self.step = nn.Linear(covariates, HIDDEN_WIDTH, bias=False)
        self.out = nn.Linear(HIDDEN_WIDTH, len(levels) + 1)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)
        cumulation = build_cumulation_matrix(len(levels))
        for name, value in {"levels": levels, "gaps": torch.tensor(start).diff(), "cumulation": cumulation}.items():
            self.register_buffer(name, torch.as_tensor(value, dtype=torch.float32), persistent=False)

    def forward(self, hidden: Tensor, covariates: Tensor) -> Tensor:
        """Map `hidden`, (batch, width), and `covariates`, (batch, step, covariate), to (batch, step, level)."""
        raw = self.out(nn.functional.silu(self.state(hidden)[:, None] + self.step(covariates)))
        median, broadcast_scalar, shape = raw[..., :1], raw[..., 1:2], raw[..., 2:]
        quantiles: Tensor = (self.gaps * (broadcast_scalar + shape).clamp(*LOG_GAP_RANGE).exp()) @ self.cumulation
        return quantiles if self.centred else quantiles + median

    def compute_loss(self, output: Tensor, targets: Tensor) -> Tensor:
        error = targets[..., None] - output
        return (error * (self.levels - (error < 0).float())).mean()
