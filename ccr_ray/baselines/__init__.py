"""What CCR is compared with. These need only PyTorch, and run on the training set's device."""
