# The settings of a jctr run, with every default.
data:
  train: [train.csv]
  valid: null
  test: null
  sort: natural
  holdout: {share: 0.25, by: random, column: null}
  negative_sampling: 1.0
  format: auto
  columns: null
  delimiter: null
  quoted: null
  decimal: null
  skip_lines: 0
  libsvm: auto
  norm: {check: null, key_type: null, labels: null, dense: null, slots: null}
  raw:
    labels: 1
    dense: 13
    slots: 26
    floats: false
    samples: {train: null, valid: null, test: null}
  slot_sizes: null
  cache: null
  host_gib: null
  device_gib: null
  synthetic: null
features:
  label: {name: click, task: binary, weight: 1.0, given: null, positive: null, negative: null, soft: false}
  weight: null
  ignore: []
  dense:
  - name: price
    column: null
    missing: []
    serve_as: null
    transform: auto
    buckets: 32
    separator: null
  categorical:
  - name: user
    column: null
    missing: []
    serve_as: null
    type: null
    separator: null
    weight_separator: null
    pooling: null
    table: null
    candidate: null
    along: []
    max_length: null
    pretrained: null
    frozen: false
  - name: item
    column: null
    missing: []
    serve_as: null
    type: null
    separator: null
    weight_separator: null
    pooling: null
    table: null
    candidate: null
    along: []
    max_length: null
    pretrained: null
    frozen: false
  - name: viewed
    column: null
    missing: []
    serve_as: null
    type: null
    separator: '|'
    weight_separator: null
    pooling: attention
    table: item
    candidate: item
    along: []
    max_length: 4
    pretrained: null
    frozen: false
  times: []
  crosses: []
  counts: false
  missing: null
embedding:
  dim: 4
  dtype: float32
  init_scale: 0.01
  l2: 0.0
  optimizer: {name: adagrad, learning_rate: null, clip_norm: null, momentum: 0.9, initial_accumulator: null,
    beta1: 0.9, beta2: 0.999, epsilon: 1.0e-08, l1: 0.0, convention: standard, update: touched}
  placement: auto
  cache_rows: null
  ids: vocabulary
  min_count: 2
  rows: null
  first_id: 0
  eviction: lru
  initial_rows: null
  first_order: {l2: null, optimizer: null}
  sketch_size: 8388608
  accumulator_scale: null
  step_scale: 1.0
  decay: 0.0
  rate_scale: 1.0
model:
  name: finalnet
  activation: relu
  dropout: 0.0
  batch_norm: false
  first: [4]
  second: [4]
ensemble: 2
optimizer: {name: adam, learning_rate: 0.02, schedule: null, weight_decay: null, clip_norm: null,
  average: 0.99, convention: standard}
train: {batch_size: 24, epochs: 1, steps: null, seed: 0, shuffle: true, eval_every: null, monitor: logloss,
  group: null, patience: 26, calibrate: true, checkpoint_every: null, warm_start: null, score_first: false,
  mode: normal, kernels: true, algorithm_search: true}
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
output: ensemble
overwrite: false
