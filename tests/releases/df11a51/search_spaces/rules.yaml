# A model that can be read whole: a few concepts a class, each listed only where it is present.
recipe: rules
objectives: [accuracy, ael, text_drift]
choose: {max_concepts: 10, max_drift: 0.1}
search:
  length: {low: 2, high: 10, log: true}
  radius: {low: 0, high: 0.1}
  rule_size: {low: 2, high: 5}
  lr_concepts: {low: 3e-4, high: 3e-3, log: true}
  lr_head: {low: 0.01, high: 0.1, log: true}
