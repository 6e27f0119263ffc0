"""A U-Net and a YOLO in the form of version 8, which Transformers lacks."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

_BINS = 16  # of the distribution of each side of a box


def _conv(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, kind: type[nn.Module] = nn.SiLU
) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), kind())


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256), classes: int = 4) -> None:
        super().__init__()

        def pair(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(_conv(inputs, outputs, kind=nn.ReLU), _conv(outputs, outputs, kind=nn.ReLU))

        rising = list(itertools.pairwise(widths[::-1]))
        self.down = nn.ModuleList(itertools.starmap(pair, itertools.pairwise((3, *widths))))
        self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 2, 2) for a, b in rising)
        self.mix = nn.ModuleList(itertools.starmap(pair, rising))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, pixel_values: Tensor) -> tuple[Tensor]:
        skips = [self.down[0](pixel_values)]
        for down in self.down[1:]:
            skips.append(down(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for up, mix in zip(self.up, self.mix, strict=True):
            x = mix(torch.cat([skips.pop(), up(x)], 1))
        return (self.head(x),)


class _Stage(nn.Module):
    """Half of the channels pass through bottlenecks, and every result is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last = _conv(inputs, outputs, 1), _conv((2 + depth) * half, outputs, 1)
        self.blocks = nn.ModuleList(nn.Sequential(_conv(half, half), _conv(half, half)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Yolo(nn.Module):
    def __init__(self, classes: int = 80) -> None:
        super().__init__()
        self.stem = _conv(3, 16, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(_conv(width // 2, width, stride=2), _Stage(width, width, depth))
            for width, depth in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.pooled = _conv(256, 128, 1), _conv(512, 256, 1)
        self.neck = nn.ModuleList(_Stage(*pair) for pair in ((384, 128), (192, 64), (192, 128), (384, 256)))
        self.down = nn.ModuleList(_conv(width, width, stride=2) for width in (64, 128))
        self.boxes, self.scores = (
            nn.ModuleList(nn.Sequential(_conv(x, n), _conv(n, n), nn.Conv2d(n, n, 1)) for x in (64, 128, 256))
            for n in (4 * _BINS, classes)
        )

    def forward(self, pixel_values: Tensor) -> tuple[Tensor]:
        levels = [self.stem(pixel_values)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        pools = [self.narrow(levels[-1])]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pools, 1))
        middle = self.neck[0](torch.cat([functional.interpolate(coarse, scale_factor=2), levels[-2]], 1))
        fine = self.neck[1](torch.cat([functional.interpolate(middle, scale_factor=2), levels[-3]], 1))
        middle = self.neck[2](torch.cat([self.down[0](fine), middle], 1))
        coarse = self.neck[3](torch.cat([self.down[1](middle), coarse], 1))
        return (torch.cat([self._detected(x, level) for level, x in enumerate((fine, middle, coarse))], 2),)

    def _detected(self, x: Tensor, level: int) -> Tensor:
        rows, columns = torch.meshgrid(*(torch.arange(size) + 0.5 for size in x.shape[2:]), indexing="ij")
        centres = torch.stack([columns, rows]).flatten(1)
        shares = self.boxes[level](x).flatten(2).unflatten(1, (4, _BINS)).softmax(2)
        before, after = (shares * torch.arange(_BINS)[:, None]).sum(2).chunk(2, 1)
        boxes = torch.cat([centres + (after - before) / 2, before + after], 1) * (8 << level)
        return torch.cat([boxes, self.scores[level](x).flatten(2).sigmoid()], 1)
