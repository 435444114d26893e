# Reasons that are seen in the image: a concept's score comes from its best regions.
recipe: grounded
objectives: [accuracy, named_share, ael, text_drift]  # With --concept-labels, true_reasons too.
choose: {max_concepts: 10, max_drift: 0.3}
search:
  false_alarms: {low: 2e-4, high: 0.15, log: true}
  radius: {low: 0, high: 0.3}
  dispersion_share: {low: 0.5, high: 1}
  lr_concepts: {low: 1e-3, high: 1e-2, log: true}
  lr_head: {low: 0.02, high: 0.2, log: true}
  rule_size: {low: 3, high: 16, log: true}
  discover: {low: 0, high: 3}  # With --concepts it stays 0, unless --set gives it.
