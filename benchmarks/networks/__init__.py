"""Detection on networks that were left out of training."""
