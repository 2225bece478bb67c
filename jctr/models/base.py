"""The options that every built-in model has."""

import flax.linen as nn

from jctr.models.layers import MLP, Activation, Probability, Widths


class Model(nn.Module):
    """A model whose hidden layers share an activation, a dropout rate and batch norm.

    Attributes:
        activation: That of each hidden layer.
        dropout: The share of a hidden layer's outputs that training drops.
        batch_norm: Whether hidden layers are normalised over the batch.
    """

    activation: Activation = "relu"
    dropout: Probability = 0.0
    batch_norm: bool = False

    @nn.nowrap
    def mlp(self, widths: Widths, name: str) -> MLP:
        return MLP(widths, self.activation, self.dropout, self.batch_norm, name=name)
