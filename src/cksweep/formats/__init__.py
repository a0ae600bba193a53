"""Other tools' files, read as problems: ONNX, Caffe, benchdnn and Boda."""
