"""The default recipe against both FedAvgs and the pooled ceiling, and on uneven clients."""
