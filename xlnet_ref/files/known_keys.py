"""Every key that transformers, tokenizers, sentence-transformers and peft save, by file.

A key is followed, or harmless, or limited to the values that change nothing. Any other gets a
warning. `make test-peers` holds these lists to the libraries.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import XLNetError, warn


@dataclass(frozen=True)
class KnownKeys:
    followed: str = ""
    harmless: str = ""
    unset: str = ""  # these must be null, false, 0 or empty
    usual: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # these, null or as given

    @property
    def known(self) -> set[str]:
        return {*f"{self.followed} {self.harmless} {self.unset}".split(), *self.usual}

    def unfollowed(self, values: Mapping[str, Any]) -> list[str]:
        """The keys that would change the answers in a way that we lack."""
        found = [key for key in self.unset.split() if values.get(key)]
        return found + [key for key, x in self.usual.items() if values.get(key) not in (None, *x)]

    def warn_of_unknown(self, values: Collection[str], origin: object) -> None:
        if unknown := sorted(set(values) - self.known):
            warn(
                f"{origin} has keys that are unknown here, and are not followed: "
                f"{', '.join(unknown):.300}. If they change its answers, compare some with ours."
            )

    def check(self, values: Mapping[str, Any], origin: object, advice: str) -> None:
        for key in self.unfollowed(values):
            raise XLNetError(
                f"{origin}: {key} is {values[key]!r:.60}, which is not supported. {advice}"
            )
        self.warn_of_unknown(values, origin)


# generation_config.json. Before transformers 5, config.json may have these too.
GENERATION = KnownKeys(
    followed="do_sample temperature top_k top_p repetition_penalty max_new_tokens eos_token_id "
    "stop_strings min_new_tokens bad_words_ids no_repeat_ngram_size num_beams length_penalty "
    "early_stopping num_beam_groups",  # the last only to refuse it beside num_beams
    harmless="transformers_version _from_model_config pad_token_id bos_token_id "
    "decoder_start_token_id use_cache cache_implementation cache_config max_cache_len "
    "return_legacy_cache prefill_chunk_size compile_config disable_compile low_memory "
    "continuous_batching_config output_attentions output_hidden_states output_scores "
    "output_logits return_dict_in_generate renormalize_logits remove_invalid_values "
    "diversity_penalty "  # without num_beam_groups
    "is_assistant num_assistant_tokens num_assistant_tokens_schedule assistant_early_exit "
    "assistant_confidence_threshold assistant_lookbehind target_lookbehind use_mtp "
    "prompt_lookup_num_tokens max_matching_ngram_size speculation_type",  # these only draft
    unset="min_length max_time min_p top_h epsilon_cutoff eta_cutoff "
    "encoder_no_repeat_ngram_size force_words_ids constraints "
    "forced_bos_token_id forced_eos_token_id suppress_tokens begin_suppress_tokens sequence_bias "
    "exponential_decay_length_penalty token_healing watermarking_config penalty_alpha dola_layers "
    "assistant_ensemble_weight",
    usual={"max_length": (20,)}
    | dict.fromkeys(
        [
            "num_return_sequences",
            "typical_p",
            "encoder_repetition_penalty",
            "guidance_scale",
        ],
        (1,),
    ),
)
# config.json, beside the keys that each family's record maps or requires.
CONFIG = KnownKeys(
    followed="tie_word_embeddings tokenizer_class sentence_transformers "
    "sbert_ce_default_activation_function xlnet_ref_generation xlnet_ref_transformers_version "
    + " ".join(GENERATION.known),
    harmless="_name_or_path name_or_path _commit_hash finetuning_task task_specific_params prefix "
    "custom_pipelines transformers.js_config sep_token_id return_dict return_tuple torchscript "
    "output_past use_bfloat16 xla_device tf_legacy_loss gradient_checkpointing "
    "chunk_size_feed_forward attn_implementation _attn_implementation "
    "_attn_implementation_autoset use_mems_eval use_mems_train tie_encoder_decoder tie_weights_ "
    "cross_attention_hidden_size is_decoder add_cross_attention is_encoder_decoder "
    "position_embedding_type eos_token_ids "
    "qa_dropout classifier_dropout "  # in training; see docs/checkpoints.md
    "sinusoidal_pos_embds "  # the table is among the tensors
    # From the authors' own programs. transformers keeps them, and reads none.
    "init init_range init_std summary_proj_to_labels summary_first_dropout directionality "
    "pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head "
    "pooler_type down_scale_factor gap_size net_structure_type num_memory_blocks layers_to_keep",
    unset="pruned_heads quantization_config",
)
# tokenizer_config.json and special_tokens_map.json.
TOKENIZER = KnownKeys(
    followed="tokenizer_class backend model_max_length max_len padding_side truncation_side "
    "model_input_names do_lower_case keep_accents strip_accents tokenize_chinese_chars "
    "add_prefix_space split_special_tokens added_tokens_decoder additional_special_tokens "
    "extra_special_tokens unk_token cls_token sep_token pad_token mask_token bos_token eos_token "
    "xlnet_ref_manner",
    harmless="name_or_path is_local local_files_only special_tokens_map_file tokenizer_file "
    "full_tokenizer_file vocab_file merges_file init_inputs use_fast from_slow __type legacy "
    "processor_class chat_template response_schema model_specific_special_tokens "
    "clean_up_tokenization_spaces errors "  # in decoding
    "unk_id trim_offsets "  # tokenizer.json has these too
    # The last call's arguments, which every call sets anew.
    "max_length stride truncation_strategy pad_to_multiple_of pad_token_type_id truncation "
    "padding return_tensors "
    # Only transformers' slow classes read these, and it uses the fast ones.
    "do_basic_tokenize never_split remove_space sp_model_kwargs",
)
# tokenizer.json. Of its padding and truncation, transformers keeps only the directions.
DESCRIPTION = KnownKeys(
    followed="added_tokens normalizer pre_tokenizer model post_processor padding truncation",
    harmless="version decoder",
)
# sentence_bert_config.json, and the arguments that it holds for the model and the tokenizer.
SENTENCE = KnownKeys(
    followed="max_seq_length do_lower_case processing_kwargs model_args model_kwargs config_args "
    "config_kwargs tokenizer_args processor_kwargs",
    harmless="unpad_inputs",
    unset="query_length document_length query_expansion",
    usual={
        "transformer_task": ("feature-extraction", "sequence-classification"),
        "module_output_name": ("token_embeddings", "scores"),
        "modality_config": tuple(
            {"text": {"method": "forward", "method_output_name": output}}
            for output in ("last_hidden_state", "logits")
        ),
    },
)
SENTENCE_ARGUMENTS = KnownKeys(
    followed="max_length model_max_length",
    harmless="padding padding_side pad_to_multiple_of return_tensors trust_remote_code dtype "
    "torch_dtype attn_implementation use_fast",
    usual={"truncation": (True, "longest_first"), "add_special_tokens": (True,)},
)
# config_sentence_transformers.json.
SENTENCE_MODEL = KnownKeys(
    followed="prompts default_prompt_name truncate_dim activation_fn",
    harmless="__version__ model_type similarity_fn_name keep_in_fp32_modules",
    unset="max_active_dims",
)
# The config.json of a Pooling, Dense or Normalize step.
SENTENCE_STEP = KnownKeys(
    followed="pooling_mode pooling_mode_cls_token pooling_mode_max_tokens "
    "pooling_mode_mean_tokens pooling_mode_mean_sqrt_len_tokens pooling_mode_lasttoken "
    "pooling_mode_weightedmean_tokens include_prompt activation_function",
    harmless="embedding_dimension word_embedding_dimension in_features out_features bias",
    unset="use_residual",
    usual=dict.fromkeys(["module_input_name", "module_output_name"], ("sentence_embedding",)),
)
# adapter_config.json. Its tensors show which layers were adapted or trained whole.
ADAPTER = KnownKeys(
    followed="base_model_name_or_path revision task_type auto_mapping r lora_alpha use_rslora "
    "rank_pattern alpha_pattern",
    harmless="peft_version inference_mode target_modules exclude_modules layers_to_transform "
    "layers_pattern modules_to_save bias lora_bias lora_dropout fan_in_fan_out megatron_core "
    "qalora_group_size runtime_config ensure_weight_tying enable_lora merge_weights "
    "loftq_config eva_config corda_config astra_config lora_ga_config",  # see init_lora_weights
    unset="use_dora use_qalora use_bdlora megatron_config trainable_token_indices "
    "target_parameters layer_replication alora_invocation_tokens arrow_config velora_config "
    "monteclora_config kasa_config",
    # The other ways to start an adapter change its base as well.
    usual={
        "peft_type": ("LORA",),
        "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),
    },
)
