"""The tree models as published: fitted on pooled rows by scikit-learn, XGBoost and LightGBM."""
