"""A backbone as the part of an algorithm that trains."""

from typing import Self

import torch
from torch import Tensor, nn

from casn.models.device import gains_from_channels_last, gains_from_winograd
from casn.models.winograd import use_winograd


class Featurizer(nn.Module):
    """A backbone that trains. Its batch norm keeps the pretrained statistics, as in DomainBed.

    Mixed precision ends here, so heads, losses and penalties are in fp32.
    """

    def __init__(
        self, network: nn.Module, shape: tuple[int, ...], precision: str, device: torch.device
    ) -> None:
        """It takes the layout and the kernels that suit `device`. They change rounding alone."""
        super().__init__()
        self.network, self.bf16 = network, precision == "bf16"
        with torch.no_grad():
            self.width: int = network.eval()(torch.zeros(1, *shape)).shape[1]
        self.channels_last = len(shape) == 3 and gains_from_channels_last(device, precision)
        if self.channels_last:
            for parameter in self.parameters():
                if parameter.ndim == 4:
                    parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
            if gains_from_winograd(device, precision):
                use_winograd(network)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if isinstance(
                module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm
            ):
                module.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        if self.channels_last:
            x = x.contiguous(memory_format=torch.channels_last)
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bf16):
            return self.network(x).float()
