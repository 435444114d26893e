recipe: rules
objectives: [accuracy, ael, text_drift]
fixed: {optimizer: sgd, epochs: 2, min_gain: 0.1}
search:
  rule_size: {low: 2, high: 4}
  softness: {low: 0, high: 0.5}
  dropout: {choices: [0, 0.2]}
