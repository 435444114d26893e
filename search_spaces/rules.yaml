# A model that can be read whole: a few concepts a class, each listed only where it is present.
recipe: rules
objectives: [accuracy, ael, text_drift]  # With --concept-labels, true_reasons too.
choose: {max_concepts: 10, max_drift: 0.3}
search:
  false_alarms: {low: 1e-6, high: 0.05, log: true}
  length: {low: 1, high: 10, log: true}  # A long list passes ten concepts at almost any cut.
  radius: {low: 0, high: 0.3}
  dispersion_share: {low: 0.5, high: 1}
  lr_concepts: {low: 1e-3, high: 1e-2, log: true}
  lr_head: {low: 0.02, high: 0.2, log: true}
  rule_size: {low: 2, high: 5}
