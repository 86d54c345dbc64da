"""Where training runs: devices, their distribution strategies, and the machines of a cluster."""
