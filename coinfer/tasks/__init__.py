"""The questions that an aggregator holds, and what it stores for each."""
