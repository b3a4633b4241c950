"""The `fisher-design` CLI. Ax and torch are imported only when a command runs."""
