"""Measures the job from outside: every process under a rank, the machine, and the GPUs."""
