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
    soft: true
    auxiliary: [cheap]
  weight: null
  ignore: []
  dense:
  - {name: price, transform: log, buckets: 32}
  categorical:
  - {name: item, column: null, separator: null, pooling: null, table: null, candidate: null, max_length: null}
  - {name: tags, column: null, separator: '|', pooling: attention, table: item, candidate: item, max_length: null}
  crosses: []
  missing: [NA, N/A, n/a, '#N/A', <NA>, NaN, nan, 'null', 'NULL', None, \N, '?']
embedding:
  dim: 2
  dtype: float32
  init_scale: 0.01
  l2: 0.0
  optimizer: {name: adagrad, learning_rate: null, clip_norm: null, momentum: 0.9, initial_accumulator: null,
    beta1: 0.9, beta2: 0.999, epsilon: 1.0e-08, l1: 0.0, convention: standard, update: touched}
  placement: auto
  ids: vocabulary
  min_count: 1
  rows: null
  first_id: 0
  eviction: lru
  initial_rows: null
  first_order: {l2: null, optimizer: null}
  sketch_size: 8388608
model:
  name: graph
  label: {top: y, label_dim: 2}
  dense: {top: x, dense_dim: 1}
  embeddings:
  - top: e
    fields: [item, tags]
    dim: 2
  layers:
  - type: Reshape
    name: null
    bottom: [e]
    top: [flat]
    leading_dim: 4
    selected: null
  - type: Concat
    name: null
    bottom: [flat, x]
    top: [all]
  - type: InnerProduct
    name: null
    bottom: [all]
    top: [z]
    fc_param: {num_output: 2, weight_init: XavierNorm, bias_init: null}
  loss:
    type: MultiCrossEntropyLoss
    name: null
    bottom: [z, y]
    top: [loss]
    target_weight: [1.0, 2.0]
    regularizer: null
    strength: null
  device_batch: 1
optimizer: {name: adam, learning_rate: 0.05, schedule: null, weight_decay: null, clip_norm: null,
  average: 0.99, convention: standard}
train: {batch_size: 12, epochs: 1, steps: null, seed: 0, shuffle: true, eval_every: null, monitor: auc,
  patience: 2, checkpoint_every: null, warm_start: null, score_first: false, mode: normal, kernels: true,
  algorithm_search: true}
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
