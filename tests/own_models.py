"""Modules as users write them."""

from torch import nn


def with_dropout_and_batch_norm(shape, classes):
    return nn.Sequential(
        nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.SiLU(), nn.Dropout(0.3), nn.Linear(8, classes)
    )


class Wrapped(nn.Module):
    """The same function as the built-in MLP with one hidden layer of 16, in a form that can't be stacked."""

    def __init__(self, shape, classes):
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(shape[0], 16), nn.SiLU(), nn.Linear(16, classes))

    def forward(self, rows):
        return self.inner(rows)


class Viewing(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.convolution = nn.Conv2d(shape[0], 4, 3, padding=1)
        self.head = nn.Linear(4 * shape[1] * shape[2], classes)
        self.unused = nn.Linear(2, 2)

    def forward(self, images):
        return self.head(self.convolution(images).relu_().view(len(images), -1))


def one_output(shape, classes):
    return nn.Linear(shape[0], 1)


class Encoder(nn.Module):
    """An encoder with dropout and batch statistics, which must both be at rest."""

    filling = 0.0

    def __init__(self, shape):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(shape[0], 24), nn.BatchNorm1d(24), nn.Dropout(0.5), nn.Tanh())

    def forward(self, rows):
        return self.layers(rows.nan_to_num(self.filling))


def careless_identity(shape):
    return nn.Identity()


def batch_encoder(shape):
    return _Centred()


class _Centred(nn.Module):
    def forward(self, rows):
        return rows - rows.mean(0)
