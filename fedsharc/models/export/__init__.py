"""A model as one ONNX graph, from raw feature values to probabilities."""
