"""The experiment `early-exit`: do early exits leak less at equal accuracy?"""
