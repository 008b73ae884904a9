"""Writes SmolLM2-135M-Instruct as the GGUF file named on the command line.

llama.cpp's own converter would do, but it needs PyTorch.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (It teaches NumPy the bfloat16 that the weights are stored in.)
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

wanted = ["config.json", "tokenizer.json", "model.safetensors"]
folder = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted))
config, tokenizer = (json.loads((folder / name).read_bytes()) for name in wanted[:2])
out = gguf.GGUFWriter(sys.argv[1], "llama")

for add, key in [
    (out.add_block_count, "num_hidden_layers"),
    (out.add_context_length, "max_position_embeddings"),
    (out.add_embedding_length, "hidden_size"),
    (out.add_feed_forward_length, "intermediate_size"),
    (out.add_head_count, "num_attention_heads"),
    (out.add_head_count_kv, "num_key_value_heads"),
    (out.add_layer_norm_rms_eps, "rms_norm_eps"),
    (out.add_rope_freq_base, "rope_theta"),
]:
    add(config[key])

vocabulary = tokenizer["model"]["vocab"]
tokens = sorted(vocabulary, key=vocabulary.get)
control = {token["content"] for token in tokenizer["added_tokens"]}
out.add_tokenizer_model("gpt2")
out.add_tokenizer_pre("smollm")
out.add_token_list(tokens)
out.add_token_types([gguf.TokenType.CONTROL if t in control else gguf.TokenType.NORMAL for t in tokens])
gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(out)

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
half_head = config["hidden_size"] // config["num_attention_heads"] // 2
for name, stored in load_file(folder / "model.safetensors").items():
    tensor = stored.astype("float32")
    if "q_proj" in name or "k_proj" in name:
        # Rotary embeddings pair a head's two halves in Transformers, and neighbouring rows in llama.cpp.
        tensor = tensor.reshape(-1, 2, half_head, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    # Eight bits a weight make it several times quicker on a CPU.
    kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
    target = names.get_name(name, try_suffixes=[".weight"])
    out.add_tensor(target, gguf.quantize(tensor, kind), raw_dtype=kind)

out.write_header_to_file()
out.write_kv_data_to_file()
out.write_tensors_to_file()
out.close()
