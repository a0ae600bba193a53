"""ONNX's operators as formulas. Each module has a table `OPERATORS` of the functions that make them."""
