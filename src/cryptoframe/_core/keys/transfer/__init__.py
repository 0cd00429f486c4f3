"""Moving keys without showing their values, and confirming that the right key arrived."""

from .comparing import Comparison
from .copying import Courier
from .delivery import Delivery, losses, template_like, unwrap
from .wrapping import destroyed_after, destroyed_on_error, temporary_key, unwrap_new, wrap

__all__ = [
    "Comparison",
    "Courier",
    "Delivery",
    "destroyed_after",
    "destroyed_on_error",
    "losses",
    "template_like",
    "temporary_key",
    "unwrap",
    "unwrap_new",
    "wrap",
]
