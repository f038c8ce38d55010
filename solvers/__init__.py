"""Full solves. `engine` runs the methods that `choice` offers until `acceptance` is satisfied."""
