"""What is shown while a job is still running."""
