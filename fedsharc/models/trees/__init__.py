"""Decision trees grown from summed histograms: the same trees, whoever holds the rows.

Each row brings integers `[1, weight, target...]` to each tree, and a leaf predicts the sum of its targets
over the sum of its weights. Boosting passes Hessians and negative gradients. A classification tree passes
row weights and one-hot labels, for which the same gain is the fall in Gini impurity.
"""
