"""Speed and memory beside other libraries. `python -m benchmarks --help` lists the options."""
