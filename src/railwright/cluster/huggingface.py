"""A Hugging Face config.json, as the keys of a model."""

import re
from pathlib import Path
from typing import Any

from railwright.cluster.language_model import Model
from railwright.cluster.units import parse_count
from railwright.cluster.validation import validate
from railwright.errors import InputError, Problem, bad_input, quoted
from railwright.files.documents import Document, Key, read_document

# Our key, and its names in the configurations of different families. The first that is set counts.
_NAMES = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers"),
    "hidden": ("hidden_size", "n_embd", "d_model"),
    "heads": ("num_attention_heads", "n_head", "n_heads"),
    "kv_heads": ("num_key_value_heads", "num_kv_heads"),
    "head_dim": ("v_head_dim", "head_dim"),
    "ffn": ("moe_intermediate_size", "intermediate_size", "n_inner", "ffn_dim"),
    "vocab": ("vocab_size",),
    "experts": ("n_routed_experts", "num_local_experts", "num_experts"),
    "top_k": ("num_experts_per_tok",),
    "shared_ffn": ("shared_expert_intermediate_size",),
    "dense_layers": ("first_k_dense_replace",),
    "kv_rank": ("kv_lora_rank",),
    "q_rank": ("q_lora_rank",),
    "rope_dim": ("qk_rope_head_dim",),
}
_REQUIRED = ("layers", "hidden", "heads", "vocab")
# Layers that a model's keys cannot describe.
_UNSUPPORTED = (
    r"is_encoder_decoder|.*(mamba|ssm).*|state_size|linear_num_key_heads|hybrid_override_pattern|"
    r"mlp_only_layers"
)
_ABOUT_EXPERTS = r".*(moe|expert).*|ffn_config"
_UNSET: tuple[object, ...] = (None, "false", "0", [])


def is_config(name: object) -> bool:
    return isinstance(name, str) and (name.lower().endswith(".json") or "/" in name)


def read_config(path: Path) -> dict[str, Any]:
    """`path` is the file, or the folder that holds it."""
    path = path / "config.json" if path.is_dir() else path
    if not path.exists() and path.suffix != ".json":
        remedy = "Nothing is fetched from a model hub: save its config.json, or see `railwright catalog`."
        raise bad_input("there is no such folder", str(path), remedy)
    document = read_document(path)
    top = document.data if isinstance(document.data, dict) else {}
    # A model that also sees or hears keeps its language model in a section.
    section: Key = ("text_config",) if isinstance(top.get("text_config"), dict) else ()
    config = top["text_config"] if section else top
    problems = [
        Problem("only decoders with attention in every layer are known", document.where((*section, name)))
        for name, value in config.items()
        if re.fullmatch(_UNSUPPORTED, name) and value not in _UNSET
    ][:1]
    classes = str(top.get("architectures", "CausalLM"))
    if config.get("model_type") in ("bert", "roberta") or not re.search(
        "CausalLM|LMHead|ConditionalGen", classes
    ):
        problems.append(Problem("is not a causal language model", str(path)))

    def count(*names: str) -> int | None:
        name = next((name for name in names if config.get(name) is not None), None)
        try:
            return None if name is None else parse_count(config[name])
        except ValueError as error:
            problems.append(Problem(str(error), document.where((*section, str(name)))))
            return 0

    keys: dict[str, Any] = {key: count(*names) for key, names in _NAMES.items()}
    about_experts = [
        name for name in config if re.fullmatch(_ABOUT_EXPERTS, name) and config[name] not in _UNSET
    ]
    if about_experts and not keys["experts"]:
        remedy = "Give the model's keys under job.model."
        problems.append(
            Problem(
                "this family's keys for experts are not known",
                document.where((*section, about_experts[0])),
                remedy,
            )
        )
    if config.get("multi_query") == "true" and config.get("new_decoder_architecture") != "true":
        keys["kv_heads"] = 1
    if shared := count("n_shared_experts"):
        keys["shared_ffn"] = shared * (keys["ffn"] or 0)
    if str(config.get("model_type")).startswith("llama4"):
        keys["shared_ffn"] = keys["ffn"]
    for name in ("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_freq"):
        if (count(name) or 1) > 1:
            problems.append(
                Problem("experts in only some of the layers are not known", document.where((*section, name)))
            )
    if keys["hidden"] and keys["heads"]:
        keys["head_dim"] = keys["head_dim"] or keys["hidden"] // keys["heads"]
    if keys["dense_layers"]:
        keys["dense_ffn"] = count("intermediate_size")
    if missing := [_NAMES[key][0] for key in _REQUIRED if keys[key] is None]:
        message = f"has no {', '.join(map(quoted, missing))}"
        problems.append(Problem(message, str(path), "Is it the config.json of a language model?"))
    activation, family = str(config.get("hidden_act")), str(config.get("model_type"))
    # A trimmed file may leave out the activation, which in these families is gated by default.
    is_gated_family = family.startswith(("gemma", "llama", "mistral", "mixtral", "qwen", "deepseek"))
    keys["gated_mlp"] = activation in ("silu", "swish", "swiglu") or is_gated_family
    keys["tied_embeddings"] = config.get("tie_word_embeddings", top.get("tie_word_embeddings"))
    if keys["tied_embeddings"] is None and family.startswith("gemma"):
        keys["tied_embeddings"] = True
    title = path.resolve().parent.name if path.name == "config.json" else path.stem
    keys |= {"title": title[:200] or None, "source": str(path)}
    if problems or not validate(Model, keys, Document(str(path)), (), problems):
        raise InputError(*problems)
    return keys
