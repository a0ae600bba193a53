"""Writes MiniLM in float32, float16, int8 and 4 bits to ./minilm/, with some sentences to compare them on."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FOLDER = Path("minilm")
# Each word is one token, and each sentence has six.
SENTENCES = [
    "the train leaves early tomorrow morning",
    "she wrote a letter to him",
    "prices rose faster than people expected",
    "a small dog crossed the street",
    "this phone gets hot under load",
    "we cooked rice with fresh vegetables",
    "the court will decide next week",
    "heavy rain closed the mountain road",
]

logging.disable(logging.INFO)  # the quantiser names every node
FOLDER.mkdir(exist_ok=True)
shutil.copy(hf_hub_download(REPOSITORY, "onnx/model.onnx"), FOLDER / "float32.onnx")
shutil.copy(hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx"), FOLDER / "int8.onnx")

halves = OnnxModel(onnx.load(FOLDER / "float32.onnx"))
halves.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
halves.save_model_to_file(str(FOLDER / "float16.onnx"))

quantiser = MatMulNBitsQuantizer(onnx.load(FOLDER / "float32.onnx"), block_size=32, is_symmetric=True)
quantiser.process()
quantiser.model.save_model_to_file(str(FOLDER / "4bit.onnx"))

vocabulary = json.loads(Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_text())["model"]["vocab"]
ids = np.array([[[vocabulary[word] for word in ("[CLS]", *text.split(), "[SEP]")]] for text in SENTENCES])
np.savez("sentences.npz", input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
