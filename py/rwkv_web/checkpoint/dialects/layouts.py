"""Decides whether web-rwkv's converter wrote a file, where names and shapes cannot show it.

That converter transposes tuned states and RWKV-7's low-rank factors, and keeps their names. If they
are square, its file looks like a plain copy, and reading it the wrong way gives wrong results.
"""

from collections.abc import Iterable

from rwkv_web.errors import Option, OptionError
from rwkv_web.formats import Container, Tensor
from rwkv_web.formats.dtypes import F16

LAYOUTS = ("canonical", "web-rwkv")  # the values of the option `layout`
LAYOUT_KEY = "rwkv_web.layout"  # in the metadata of what our converter writes: the dialect's name

_WEB_RWKV_ENDINGS = (".st", ".state")


def read_layout(option: object) -> str | None:
    """The option `layout`, checked."""
    if option is None:
        return None
    if isinstance(option, str) and option.lower() in LAYOUTS:
        return option.lower()
    raise OptionError(Option("layout"), f" must be {' or '.join(LAYOUTS)}, not {option!r:.60}.")


def is_web_rwkv(
    container: Container, tensors: Iterable[Tensor], layout: str | None, doubt: str
) -> bool:
    """Whether these tensors of the container are laid out as web-rwkv's converter leaves them.

    The container's format and metadata decide first, and then `layout`. Failing those, the types
    and the file's name must agree, so that the same bytes are never read in two ways unasked.
    `doubt` tells the user what is open, as in "which way round its state is".
    """
    if container.format != "safetensors":
        return False
    if LAYOUT_KEY in container.metadata:
        return container.metadata[LAYOUT_KEY] == "web-rwkv"
    if layout is not None:
        return layout == "web-rwkv"

    all_f16 = all(tensor.dtype == F16 for tensor in tensors)  # that converter writes nothing else
    named_as_web_rwkv = container.name.lower().endswith(_WEB_RWKV_ENDINGS)
    if all_f16 == named_as_web_rwkv:
        return all_f16
    if all_f16:
        seen = "it is all f16, as web-rwkv's files are, but is not named .st or .state"
    else:
        seen = "it is named as web-rwkv's files are, but is not all f16"
    raise OptionError(
        f"{container.name} does not show {doubt}: {seen}. Set ",
        Option("layout"),
        ' to "web-rwkv" if it is from the converter of web-rwkv or ai00, or to "canonical" if it '
        "is a plain copy of a trainer's file.",
        reason="layout-needed",
        file=container.name,
    )
