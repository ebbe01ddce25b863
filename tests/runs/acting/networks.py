"""A user's network, in a module that a child process can import."""

from flax import linen as nn


class Narrow(nn.Module):
    hidden: tuple

    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(4)(x))
