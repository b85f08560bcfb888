"""How much memory was used at most, by the job and by leakrepro."""
