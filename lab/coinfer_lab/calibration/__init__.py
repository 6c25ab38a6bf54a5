"""How well calibration, candidates and `unknown` hold on test images."""
