# ImageNet: the paper's explanations there have about 49 concepts.
recipe: default
objectives: [accuracy, ael, text_drift]
choose: {max_concepts: 50, max_drift: 0.1}
fixed: {epochs: 10}
search:
  length: {low: 2, high: 100, log: true}
  radius: {low: 0, high: 0.3}
  dispersion_share: {low: 0, high: 0.5}
  lr_concepts: {low: 1e-4, high: 5e-3, log: true}
  lr_head: {low: 3e-3, high: 0.1, log: true}
