"""Image decoding, data sources and partitions."""
