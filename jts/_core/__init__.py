"""What every model shares: precision, batching, parameters and results."""
