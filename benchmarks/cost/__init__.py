"""A simulation of the AWS stack, for its cost and its limits. docs/reference/cost.md has the method."""
