data: {train: train.csv, holdout: 0.25}
features:
  label: click
  dense: [price]
  categorical:
    - {name: user, ids: dynamic, rows: 128}
    # Frozen, since stochastic rounding magnifies the last-bit differences between CPUs.
    - {name: item, dtype: bfloat16, optimizer: {learning_rate: 0, initial_accumulator: 1e-6}}
    - {name: tags, separator: "|", ids: hash, rows: 16, optimizer: adam}
  crosses: [[user, item]]
embedding: {dim: 4, min_count: 2, sketch_size: 256,
            optimizer: {learning_rate: 0.05, initial_accumulator: 1e-6}}
model: {name: deepfm, hidden: [8], batch_norm: true, dropout: 0.1}
train: {batch_size: 24, epochs: 2, patience: null}
precision: {compute: float32}
mesh: {nodes: 1, local: 1}
output: run
