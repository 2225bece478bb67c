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
  label:
  - {name: click, task: binary, weight: 1.0, given: null, positive: null, negative: null, soft: false}
  - {name: bought, task: binary, weight: 1.0, given: click, positive: null, negative: null, soft: false}
  - {name: minutes, task: regression, weight: 1.0, given: null, positive: null, negative: null, soft: false}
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
  - name: title
    column: null
    missing: []
    serve_as: null
    transform: auto
    buckets: 32
    separator: null
  categorical:
  - ids: dynamic
    rows: 128
    name: user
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
  - placement: rows
    name: item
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
  - name: shop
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
    pretrained: shops.csv
    frozen: false
  - ids: hash
    rows: 16
    name: tags
    column: null
    missing: []
    serve_as: null
    type: null
    separator: '|'
    weight_separator: null
    pooling: null
    table: null
    candidate: null
    along: []
    max_length: null
    pretrained: null
    frozen: false
  - name: kinds
    column: null
    missing: []
    serve_as: null
    type: null
    separator: '|'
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
    pooling: transformer
    table: item
    candidate: item
    along: [kinds]
    max_length: 4
    pretrained: null
    frozen: false
  times:
  - name: at
    column: null
    missing: []
    serve_as: null
    parts: [hour, weekday, place]
    format: null
    zone: Europe/Oslo
  crosses: []
  counts: true
  missing: null
embedding:
  dim: 4
  dtype: float32
  init_scale: 0.01
  l2: 0.0
  optimizer: {name: adagrad, learning_rate: 0.05, clip_norm: null, momentum: 0.9, initial_accumulator: 1.0e-06,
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
  sketch_size: 256
  accumulator_scale: null
  step_scale: 0.9090909090909091
  decay: 0.5
  rate_scale: 1.0
model:
  name: ple
  activation: relu
  dropout: 0.0
  batch_norm: false
  levels: 1
  shared_experts: 2
  own_experts: 1
  hidden: [4]
  tower: [4]
ensemble: 1
optimizer: {name: adam, learning_rate: 0.02, schedule: null, weight_decay: null, clip_norm: null,
  average: 0.99, convention: standard}
train: {batch_size: 24, epochs: 2, steps: null, seed: 0, shuffle: true, eval_every: null, monitor: combined_loss,
  group: null, patience: null, calibrate: true, checkpoint_every: null, warm_start: null, score_first: false,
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
mesh: {nodes: 1, local: 2, route: auto, coordinator: null, processes: null, rank: null}
output: run
overwrite: false
