# Synthetic clicks, whose true probabilities give the best AUC that any model could reach.
data:
  synthetic: {}
features:
  label: label
train:
  epochs: 6
