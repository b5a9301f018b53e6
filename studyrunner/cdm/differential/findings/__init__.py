"""The result of `dif`, with the tables and the sentences that explain its tests."""
