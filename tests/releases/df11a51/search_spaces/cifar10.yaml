# CIFAR-10: ten classes need only short explanations.
recipe: default
objectives: [accuracy, ael, text_drift]
choose: {max_concepts: 10, max_drift: 0.1}
search:
  length: {low: 2, high: 32, log: true}
  radius: {low: 0, high: 0.3}
  dispersion_share: {low: 0, high: 0.5}
  lr_concepts: {low: 1e-4, high: 5e-3, log: true}
  lr_head: {low: 3e-3, high: 0.1, log: true}
