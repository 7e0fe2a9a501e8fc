# An interaction: the risk difference is 14.97 points where Z is 0, and 12.25 where Z is 1.
#
# Each value under `at` is a stratum of its own. Strata are compared, never pooled.
coefficients: {intercept: -2, Z: 2, A: 1, "A:Z": -0.5}
exposure: A
at: {Z: [0, 1]}
