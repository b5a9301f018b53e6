"""The tests that compare groups among persons who are matched on a score or on a profile."""
