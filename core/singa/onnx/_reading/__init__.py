"""Import: a file is checked and converted to one opset, its nodes are planned once, and a Module runs the plan."""
