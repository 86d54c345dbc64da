"""Speed and accuracy runs on real data. Start each from the checkout, as `python -m benchmarks.NAME`."""
