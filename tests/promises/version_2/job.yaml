data: {train: train.csv, holdout: 0.25}
features:
  label: [click, {name: bought, given: click}, {name: minutes, task: regression}]
  dense: [price, title]
  times: [{name: at, zone: Europe/Oslo}]
  categorical:
    - {name: user, ids: dynamic, rows: 128}
    - {name: item, placement: rows}
    - {name: shop, pretrained: shops.csv}
    - {name: tags, separator: "|", ids: hash, rows: 16}
    - {name: kinds, separator: "|"}
    - {name: viewed, separator: "|", pooling: transformer, candidate: item, along: [kinds], max_length: 4}
  counts: true
embedding: {dim: 4, min_count: 2, sketch_size: 256, decay: 0.5,
            optimizer: {learning_rate: 0.05, initial_accumulator: 1e-6}}
model: {name: ple, levels: 1, hidden: [4], tower: [4]}
optimizer: {learning_rate: 0.02}
train: {batch_size: 24, epochs: 2, patience: null}
precision: {compute: float32}
mesh: {nodes: 1, local: 2}
output: run
