"""CCR beside its baselines and controls, each tuned on validation and then tested."""
