"""The parts of a report as a person reads it, shared by the terminal, Markdown and HTML."""
