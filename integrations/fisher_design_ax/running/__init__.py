"""The components of `run`: scheduling, executors, result parsing, failures and SIGINT."""
