"""What classes inherit from bases whose source is not at hand."""

from __future__ import annotations

from importlib import import_module

from vllm_compat._declare.target import Target

# Only these are imported to be asked, since the names come from untrusted source.
_STANDARD = {
    *("abc", "argparse", "ast", "builtins", "collections", "collections.abc", "concurrent.futures"),
    *("contextlib", "ctypes", "enum", "io", "json", "logging", "queue", "threading", "typing"),
    "types",
}
_TORCH_MODULE = """
    T_destination __call__ __getattr__ __setstate__ _apply _call_impl _compiled_call_impl
    _get_backward_hooks _get_backward_pre_hooks _get_name _load_from_state_dict
    _maybe_warn_non_full_backward_hook _named_members _register_load_state_dict_pre_hook
    _register_state_dict_hook _replicate_for_data_parallel _save_to_state_dict _slow_forward
    _version _wrapped_call_impl add_module apply bfloat16 buffers call_super_init children compile
    cpu cuda double dump_patches eval extra_repr float forward get_buffer get_extra_state
    get_parameter get_submodule half ipu load_state_dict modules mtia named_buffers named_children
    named_modules named_parameters parameters register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state
    set_submodule share_memory state_dict to to_empty train type xpu zero_grad
"""
_PYDANTIC_MODEL = """
    _abc_impl _calculate_keys _copy_and_set_values _get_value _iter _setattr_handler construct copy
    dict from_orm json model_computed_fields model_config model_construct model_copy model_dump
    model_dump_json model_extra model_fields model_fields_set model_json_schema
    model_parametrized_name model_post_init model_rebuild model_validate model_validate_json
    model_validate_strings parse_file parse_obj parse_raw schema schema_json update_forward_refs
    validate
"""
#: The bases of most vLLM classes. Without them a renamed layer method could only be "unknown".
MEMBERS = {
    "torch.nn.Module": frozenset(_TORCH_MODULE.split()),
    "pydantic.BaseModel": frozenset(_PYDANTIC_MODEL.split()),
    "msgspec.Struct": frozenset(),
}


def is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def has_member(base: Target, name: str) -> bool | None:
    """Whether a class outside the codebase gives its subclasses this attribute."""
    if (members := MEMBERS.get(base.dotted)) is not None:
        return True if name in members else None if is_dunder(name) else False
    module, _, class_name = base.dotted.replace("typing_extensions.", "typing.").rpartition(".")
    if module not in _STANDARD:
        return None
    stand_ins = {"typing.TypedDict": dict, "typing.NamedTuple": tuple}
    value = stand_ins.get(f"{module}.{class_name}") or getattr(
        import_module(module), class_name, None
    )
    if value is None or (name.startswith("_") and class_name == "NamedTuple"):
        return None
    if hasattr(value, name) and name not in vars(type):
        inherited = getattr(value, name) is getattr(object, name, None)
        return not inherited or value is object
    return hasattr(object, name) if value is object else False
