"""Says what can be measured here, by planting leaks of known size and reading them back."""
