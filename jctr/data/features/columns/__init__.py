"""An encoder for each type of column. Each module has all that is particular to its type: what it
`fit`s to a sample, how it `encode`s a block, and the shape of its part of a batch."""
