"""AdamW on one flat buffer, by PyTorch's functional API. Its optimiser classes import Dynamo, which takes a second."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from candlecast.nn.kernels.adamw_rule import BETA1, BETA2, EPSILON
lazy from candlecast.nn.kernels.adamw import update_weights


class AdamW:
    """Until `close`, the parameters are views of one tensor."""

    def __init__(self, parameters: Iterable[nn.Parameter], weight_decay: float) -> None:
        self._parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.weights = nn.utils.parameters_to_vector(self._parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self._parameters)
        self.gradient, self._mean, self._square = (torch.zeros_like(self.weights) for _ in range(3))
        self._updates = self.weights.new_zeros(())
        self._settings: dict[str, Any] = {"beta1": BETA1, "beta2": BETA2, "eps": EPSILON, "weight_decay": weight_decay}
        self._settings |= {"amsgrad": False, "maximize": False}

    def compute_gradient(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._parameters, allow_unused=True, materialize_grads=True)
        torch.cat([part.detach().flatten() for part in gradients], out=self.gradient)

    def update(self, learning_rate: float) -> None:
        unused: list[Tensor] = []  # AMSGrad's maxima.
        state = [self.weights], [self.gradient], [self._mean], [self._square], unused, [self._updates]
        # The public `adamw` calls this after spending as long again on sorting tensors by device.
        self._updates.add_(1)
        torch._fused_adamw_(*state, lr=learning_rate, **self._settings)

    def compile_update(self) -> Callable[[float], None]:
        """`update` as a kernel, for a fit on the CPU that has loaded the others anyway."""
        state = self.weights, self.gradient, self._mean, self._square, self._updates.view(1)
        arguments: list[Any] = [*(tensor.numpy() for tensor in state), float(self._settings["weight_decay"])]
        return partial(update_weights, *arguments)

    def close(self) -> None:
        """Give each parameter its own memory again, as safetensors requires."""
        for parameter in self._parameters:
            parameter.data = parameter.data.clone()
