"""Side-by-side benchmarks. Run `python -m bench --help` from the project's root."""
