"""What the rest of the core may use of this package, beyond its public names."""

from singa.callback._base import CallbackList as CallbackList
from singa.callback._base import Logs as Logs
from singa.callback._base import Loop as Loop
from singa.callback._base import metric_names as metric_names
from singa.callback._monitor import MODES as MODES

__all__: list[str] = []
