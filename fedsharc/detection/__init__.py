"""A trained model at the site: predictions, alerts and explanations. Nothing here loads PyTorch, Flower or Ray."""
