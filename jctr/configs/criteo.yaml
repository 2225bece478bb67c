# Criteo's Kaggle and terabyte click logs: tab-separated, with no header. Give data.train.
data:
  columns: [label, I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13,
            C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
            C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
features:
  label: label
  dense:
    - {name: I1, buckets: 16}
    - {name: I2, buckets: 16}
    - {name: I3, buckets: 16}
    - {name: I4, buckets: 16}
    - {name: I5, buckets: 16}
    - {name: I6, buckets: 16}
    - {name: I7, buckets: 16}
    - {name: I8, buckets: 16}
    - {name: I9, buckets: 16}
    - {name: I10, buckets: 16}
    - {name: I11, buckets: 16}
    - {name: I12, buckets: 16}
    - {name: I13, buckets: 16}
  categorical: [C1, C2, C3, C4, C5, C6, C7, C8, C9, C10, C11, C12, C13,
                C14, C15, C16, C17, C18, C19, C20, C21, C22, C23, C24, C25, C26]
# Chosen on the validation rows of a sample of 123,000. A whole log needs less regularisation.
embedding:
  dim: 8
  min_count: 10
  l2: 0.002
  optimizer: {learning_rate: 0.02, initial_accumulator: 1e-6}
optimizer: {learning_rate: 0.003, weight_decay: 1.0}
