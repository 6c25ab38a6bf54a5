"""What every part speaks: answers, labels, client descriptions, settings and storage."""
