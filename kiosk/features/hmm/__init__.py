"""The two-dimensional hidden Markov model (Bobulski, 2017), as published and as adapted for the door."""
