"""The Open Inference Protocol over REST, with the binary tensor extension."""
