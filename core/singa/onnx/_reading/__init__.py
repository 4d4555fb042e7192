"""Import: a file is checked, brought to one opset, turned into a plan of steps, and run as a Module."""
