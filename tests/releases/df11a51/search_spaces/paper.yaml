# The authors' recipe, with the five settings that they pick by hand searched instead.
recipe: paper
objectives: [accuracy, ael, aced]
choose: {max_concepts: 50, max_drift: 0.1}
search:
  length: {low: 3, high: 64, log: true}
  radius: {low: 0, high: 0.3}
  dispersion_share: {low: 0, high: 1.25}
  lr_concepts: {low: 1e-5, high: 1e-1, log: true}
  lr_head: {low: 0.1, high: 20, log: true}
