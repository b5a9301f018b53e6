"""The tests that fit the model to every group and compare its item parameters."""
