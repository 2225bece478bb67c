# The settings of a jctr run, with every default.
data:
  train: [train.txt]
  valid: [val.txt]
  test: null
  holdout: {share: 0.0, by: random}
  negative_sampling: 1.0
  format: norm
  columns: null
  delimiter: null
  skip_lines: 0
  norm: {check: Sum, key_type: I32, labels: 1, dense: 2, slots: 4}
  raw:
    labels: 1
    dense: 2
    slots: 4
    floats: false
    samples: {train: null, valid: null, test: null}
  slot_sizes: null
  cache: null
  synthetic: null
features:
  label:
    name: label
    positive: null
    soft: true
    auxiliary: []
  weight: null
  ignore: []
  dense:
  - {name: I1, transform: none, buckets: 32}
  - {name: I2, transform: none, buckets: 32}
  categorical:
  - dim: 1
    init_scale: 0.05
    l2: 0.0
    optimizer: {name: adam, learning_rate: 0.01, clip_norm: null, momentum: 0.9, initial_accumulator: null,
      beta1: 0.9, beta2: 0.99, epsilon: 0.001, l1: 0.0, convention: hugectr, update: all}
    ids: dynamic
    min_count: 1
    rows: 100
    eviction: never
    name: C1
    column: C1
    separator: null
    pooling: null
    table: wide
    candidate: null
    max_length: null
  - dim: 2
    init_scale: 0.05
    l2: 0.0
    optimizer: {name: adam, learning_rate: 0.01, clip_norm: null, momentum: 0.9, initial_accumulator: null,
      beta1: 0.9, beta2: 0.99, epsilon: 0.001, l1: 0.0, convention: hugectr, update: all}
    ids: dynamic
    min_count: 1
    rows: 100
    eviction: never
    name: C2
    column: C2
    separator: null
    pooling: null
    table: deep
    candidate: null
    max_length: null
  - dim: 2
    init_scale: 0.05
    l2: 0.0
    optimizer: {name: adam, learning_rate: 0.01, clip_norm: null, momentum: 0.9, initial_accumulator: null,
      beta1: 0.9, beta2: 0.99, epsilon: 0.001, l1: 0.0, convention: hugectr, update: all}
    ids: dynamic
    min_count: 1
    rows: 100
    eviction: never
    name: C3
    column: C3
    separator: null
    pooling: null
    table: deep
    candidate: null
    max_length: null
  - dim: 2
    init_scale: 0.05
    l2: 0.0
    optimizer: {name: adam, learning_rate: 0.01, clip_norm: null, momentum: 0.9, initial_accumulator: null,
      beta1: 0.9, beta2: 0.99, epsilon: 0.001, l1: 0.0, convention: hugectr, update: all}
    ids: dynamic
    min_count: 1
    rows: 100
    eviction: never
    name: C4
    column: C4
    separator: null
    pooling: null
    table: deep
    candidate: null
    max_length: null
  crosses: []
  missing: [NA, N/A, n/a, '#N/A', <NA>, NaN, nan, 'null', 'NULL', None, \N, '?']
embedding:
  dim: 16
  dtype: float32
  init_scale: 0.01
  l2: 0.0
  optimizer: {name: adagrad, learning_rate: null, clip_norm: null, momentum: 0.9, initial_accumulator: null,
    beta1: 0.9, beta2: 0.999, epsilon: 1.0e-08, l1: 0.0, convention: standard, update: touched}
  placement: auto
  ids: vocabulary
  min_count: 5
  rows: null
  first_id: 0
  eviction: lru
  initial_rows: null
  first_order: {l2: null, optimizer: null}
  sketch_size: 8388608
model:
  name: graph
  label: {top: label, label_dim: 1}
  dense: {top: dense, dense_dim: 2}
  embeddings:
  - top: wide
    fields: [C1]
    dim: 1
  - top: deep
    fields: [C2, C3, C4]
    dim: 2
  layers:
  - type: Reshape
    name: linear
    bottom: [wide]
    top: [linear]
    leading_dim: null
    selected: null
  - type: Reshape
    name: flat
    bottom: [deep]
    top: [flat]
    leading_dim: 6
    selected: null
  - type: Concat
    name: joined
    bottom: [flat, dense]
    top: [joined]
  - type: InnerProduct
    name: fc1
    bottom: [joined]
    top: [fc1]
    fc_param: {num_output: 3, weight_init: XavierNorm, bias_init: null}
  - type: BatchNorm
    name: norm
    bottom: [fc1]
    top: [norm]
    bn_param: {factor: 0.5, eps: 1.0e-05, gamma_init: null, beta_init: null}
  - type: MultiCross
    name: cross
    bottom: [norm]
    top: [cross]
    mc_param: {num_layers: 2, weight_init: null, bias_init: null}
  - type: Multiply
    name: unused
    bottom: [dense]
    top: [unused]
    weight_dims: [2, 4]
    weight_init: XavierUniform
  - type: InnerProduct
    name: fc2
    bottom: [cross]
    top: [fc2]
    fc_param: {num_output: 1, weight_init: XavierNorm, bias_init: null}
  - type: Add
    name: sum
    bottom: [fc2, linear]
    top: [sum]
  loss:
    type: BinaryCrossEntropyLoss
    name: loss
    bottom: [sum, label]
    top: [loss]
    target_weight: null
    regularizer: null
    strength: null
  device_batch: 8.0
optimizer:
  name: adam
  learning_rate: 0.01
  schedule: {warmup_steps: 1, decay: null, decay_start: null, decay_steps: null, power: 2.0, end_factor: 0.0,
    floor: 0.0, plateau: null}
  weight_decay: null
  clip_norm: null
  average: 0.0
  convention: hugectr
  b1: 0.9
  b2: 0.99
  eps: 0.001
train: {batch_size: 8, epochs: 1, steps: 10, seed: 0, shuffle: false, eval_every: 2147483647, monitor: auc,
  patience: null, checkpoint_every: null, warm_start: null, score_first: false, mode: normal, kernels: true,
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
mesh: {nodes: null, local: 1, route: auto, coordinator: null, processes: null, rank: null}
output: run
overwrite: false
