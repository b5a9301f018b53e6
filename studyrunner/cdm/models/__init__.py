"""What a model is: item models, attribute structures, and the design that joins them."""
