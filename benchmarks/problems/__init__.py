"""The problems of the benchmarks. Held-out problems, `UNSEEN` included, are not for tuning."""
