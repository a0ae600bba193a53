"""TFLite models, which are translated into ONNX's operators and checked against LiteRT."""
