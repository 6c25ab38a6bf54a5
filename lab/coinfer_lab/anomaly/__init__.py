"""The recipe patches against anomalib's PatchCore."""
