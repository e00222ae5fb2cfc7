"""A neural model as data: features x backbone x head x training."""

from typing import Annotated, Literal

from pydantic import Field

from candlecast.specs.base import Spec

type Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=2048)], ...], Field(max_length=32)]


class FeatureSpec(Spec):
    kind: Literal["returns", "levels", "changes"] = "returns"
    """Volatility-scaled returns and their context, raw prices, or percent changes of close and volume."""
    window: int = Field(default=20, ge=1, le=2000)
    scaling: Literal["minmax", "standard", "none"] = "standard"
    """The scaler of `levels` and `changes`. It is fitted on the training bars only."""
    indicators: tuple[str, ...] = ()
    """TA-Lib functions, such as `rsi` or `rsi:7`."""
    inputs: tuple[str, ...] = ()
    """Additional columns of the source."""


class BackboneSpec(Spec):
    kind: str = "mlp"
    """`mlp`, `rnn`, `lstm`, `gru`, `tcn`, `transformer` or a registered name."""
    widths: Widths = (48, 48)
    activation: Literal["tanh", "softsign", "relu", "silu"] | None = None
    """By default `tanh` for recurrent layers, which do not take `silu`, and `relu` for the others."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    dropout_every: int = Field(default=1, ge=1)
    """Dropout follows every n-th layer of `widths`."""
    batch_norm: bool = False
    dense: Widths = ()
    """ReLU layers on top of the stack, each followed by dropout."""


class HeadSpec(Spec):
    kind: Literal["quantile", "point", "direction"] = "quantile"
    loss: Literal["mse", "mae"] = "mse"
    """The loss of a `point` head."""


class TrainingSpec(Spec):
    epochs: int = Field(default=30, ge=1, le=100_000)
    batch_size: int = Field(default=256, ge=1, le=65_536)
    epoch_size: int | None = Field(default=None, ge=1)
    """The maximum window count of an epoch. Each epoch draws a new sample."""
    learning_rate: float = Field(default=1e-3, gt=0)
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: float = Field(default=0.0, ge=0)
    validation: float = Field(default=0.15, ge=0, le=0.5)
    """The fraction of the training windows, from the end, that is held out."""
    keep_best: bool = True
    """Whether to restore the weights of the epoch with the lowest validation loss."""
    patience: int | None = Field(default=None, ge=1)
    """Stop after this many epochs without a better validation loss."""
    balance: bool = False
    """Whether to undersample a `direction` head's majority class."""


class NetworkSpec(Spec):
    features: FeatureSpec = Field(default_factory=FeatureSpec)
    backbone: BackboneSpec = Field(default_factory=BackboneSpec)
    head: HeadSpec = Field(default_factory=HeadSpec)
    training: TrainingSpec = Field(default_factory=TrainingSpec)
