recipe: default
objectives: [balanced_accuracy, ael, text_drift]
choose: {max_concepts: 4, max_drift: 0.2}
fixed: {epochs: 2, min_batches: 4}
search:
  length: {low: 2, high: 6, log: true}
  radius: {low: 0, high: 0.3}
  dispersion_share: {low: 0, high: 0.5}
  lr_head: {low: 3e-3, high: 0.1, log: true}
  dropout: {choices: [0, 0.2]}
