"""Sequential quadratic programming (SQP): takes one start to its nearest optimum under the limits."""
