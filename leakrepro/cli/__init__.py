"""The command line: one module a command. Each imports its work late, to keep --help quick."""
