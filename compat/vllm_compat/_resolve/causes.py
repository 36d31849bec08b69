"""Why a change is refused, and the way out. The runtime and `check` both say it in these words."""

from __future__ import annotations

EDIT = "change the source with Patch.edit()"

TORCH_OP = (
    "it is registered as a torch op, and the dispatcher keeps calling what it was given. "
    f"Patch a function that it calls, or the caller of the op, or {EDIT}"
)
VALIDATOR = (
    "it is a pydantic validator or serializer, which pydantic has already compiled. "
    f"Patch a function that it calls, or __post_init__, or {EDIT}"
)
FIELD = (
    "it is a field, whose default is already part of the constructor. "
    f"Wrap __post_init__ or __init__, or {EDIT}"
)
NEW_FIELD = (
    "the class has already collected its fields, so its constructor would not take this one. "
    f"To add a field, {EDIT}. For a constant, write the name in capitals or give a property"
)
TUPLE_FIELD = f"it is a field of a named tuple. Patch the code that builds the tuple, or {EDIT}"
POST_INIT = f"the generated constructor would never call it. Wrap __init__, or {EDIT}"
ENUM_MEMBER = f"an enum's members are fixed when its class is made. To change or add one, {EDIT}"
SLOT = (
    "it is a slot, which holds each instance's own value and has none for the class. "
    f"Wrap __init__ to set it, or {EDIT}"
)
LAYOUT = f"it was read when the class was made, and is not read again. Instead, {EDIT}"
OBJECT_NEW = (
    "the class inherits it from object, and Python cannot go back to that once it has been "
    f"overridden. Wrap __init__, or {EDIT}"
)
COMPUTED = "a lazy module computes it on each access. Target its definition"
KERNEL = (
    "it is a Triton kernel, launched as kernel[grid](...), and the new value cannot be. "
    "Use replace_kernel(), or give another kernel"
)
NOT_A_CLASS = "it is a class and the new value is not. Patch its __init__ instead"
NOT_A_FUNCTION = "the new value is not a function. Give a function"
ONLY_IN_A_CLASS = "a property, static method or class method works only in a class. Give a function"
PROPERTY = "one of the two is a property and the other is not. Match the kinds"

#: The attributes of a class that `LAYOUT` is true of.
LAYOUT_NAMES = frozenset({"__slots__", "__dataclass_fields__", "__struct_fields__", "model_config"})


def copied(holders: list[str], *, into_a_field: bool) -> str:
    other_way = "Instead," if into_a_field else "Change the copy in the same patch, or"
    return (
        f"its value was already copied, on import, into {', '.join(holders)}, which would keep "
        f"the old one. {other_way} {EDIT}"
    )


def partly_copied(target: object, holders: list[str]) -> str:
    return (
        f"the unpatched {target} was used on import by {', '.join(holders)}. "
        f"If that matters, {EDIT}"
    )


def bare_super(owner: str) -> str:
    return f"the new function calls super() outside a class. Write super({owner}, self) instead"


def source_is_read(place: str) -> str:
    return (
        f"{place} has its source read with inspect.getsource, which looks through wraps and "
        f"finds the original. Use replace(), or {EDIT}"
    )


def is_code(value: object) -> bool:
    """Whether a value in a class is a method, a property or a nested class, rather than data."""
    return callable(value) or hasattr(type(value), "__get__")


def looks_like_a_field(name: str) -> bool:
    """Whether a plain value that is added to a class with fields is meant as another of them."""
    return not (name.isupper() or name.startswith("_"))
