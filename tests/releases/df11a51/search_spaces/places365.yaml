# Places365: with 1.8 million images, a few passes are thousands of steps.
recipe: default
objectives: [accuracy, ael, text_drift]
choose: {max_concepts: 20, max_drift: 0.1}
fixed: {epochs: 8}
search:
  length: {low: 2, high: 64, log: true}
  radius: {low: 0, high: 0.3}
  dispersion_share: {low: 0, high: 0.5}
  lr_concepts: {low: 1e-4, high: 5e-3, log: true}
  lr_head: {low: 3e-3, high: 0.1, log: true}
