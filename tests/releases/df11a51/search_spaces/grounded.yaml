# Reasons that are seen in the picture: a concept's score comes from its best regions.
recipe: grounded
objectives: [accuracy, named_share, ael, text_drift]
choose: {max_concepts: 10, max_drift: 0.3}
search:
  radius: {low: 0.1, high: 0.3}
  rule_size: {low: 3, high: 12, log: true}  # Only a broad class's rule grows past 5.
  discover: {low: 0, high: 3}  # With --concepts it stays 0, unless --set gives it.
  lr_head: {low: 0.05, high: 0.3, log: true}
