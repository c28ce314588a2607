"""A masked deployment over a slow line, beside stock Flower with FedAvg and SecAgg+."""
