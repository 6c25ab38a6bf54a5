"""A client: trains in a child process, serves `Predict` and joins the aggregators."""
