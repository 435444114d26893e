"""Short positive rules on concepts that are present: the recipes `rules` and `grounded`."""
