# The settings of a jctr run, with every default.
data:
  train: [train.csv]
  valid: null
  test: null
  holdout: {share: 0.25, by: random}
  negative_sampling: 1.0
  format: auto
  columns: null
  delimiter: null
  skip_lines: 0
  norm: {check: null, key_type: null, labels: null, dense: null, slots: null}
  raw:
    labels: 1
    dense: 13
    slots: 26
    floats: false
    samples: {train: null, valid: null, test: null}
  slot_sizes: null
  cache: null
  synthetic: null
features:
  label:
    name: click
    positive: null
    soft: false
    auxiliary: []
  weight: null
  ignore: []
  dense:
  - {name: price, transform: auto, buckets: 32}
  categorical:
  - {ids: dynamic, rows: 128, name: user, column: null, separator: null, pooling: null, table: null,
    candidate: null, max_length: null}
  - dtype: bfloat16
    optimizer: {name: adagrad, learning_rate: 0.0, clip_norm: null, momentum: 0.9, initial_accumulator: 1.0e-06,
      beta1: 0.9, beta2: 0.999, epsilon: 1.0e-08, l1: 0.0, convention: standard, update: touched}
    name: item
    column: null
    separator: null
    pooling: null
    table: null
    candidate: null
    max_length: null
  - optimizer: {name: adam, learning_rate: null, clip_norm: null, momentum: 0.9, initial_accumulator: null,
      beta1: 0.9, beta2: 0.999, epsilon: 1.0e-08, l1: 0.0, convention: standard, update: touched}
    ids: hash
    rows: 16
    name: tags
    column: null
    separator: '|'
    pooling: null
    table: null
    candidate: null
    max_length: null
  crosses:
  - columns: [user, item]
  missing: [NA, N/A, n/a, '#N/A', <NA>, NaN, nan, 'null', 'NULL', None, \N, '?']
embedding:
  dim: 4
  dtype: float32
  init_scale: 0.01
  l2: 0.0
  optimizer: {name: adagrad, learning_rate: 0.05, clip_norm: null, momentum: 0.9, initial_accumulator: 1.0e-06,
    beta1: 0.9, beta2: 0.999, epsilon: 1.0e-08, l1: 0.0, convention: standard, update: touched}
  placement: auto
  ids: vocabulary
  min_count: 2
  rows: null
  first_id: 0
  eviction: lru
  initial_rows: null
  first_order: {l2: null, optimizer: null}
  sketch_size: 256
model:
  name: deepfm
  activation: relu
  dropout: 0.1
  batch_norm: true
  hidden: [8]
optimizer: {name: adam, learning_rate: 0.001, schedule: null, weight_decay: null, clip_norm: null,
  average: 0.99, convention: standard}
train: {batch_size: 24, epochs: 2, steps: null, seed: 0, shuffle: true, eval_every: null, monitor: auc,
  patience: null, checkpoint_every: null, warm_start: null, score_first: false, mode: normal, kernels: true}
precision:
  level: null
  matmul: highest
  conv: highest
  rnn: highest
  layers: {}
  emulate: false
  compute: float32
  loss_scale: null
mesh: {nodes: 1, local: 1, route: auto, coordinator: null, processes: null, rank: null}
output: run
overwrite: false
