"""`--from`: a short run that starts from an earlier run's model."""
