"""The float operators, one class each."""

from intone.graph.ops.base import *  # noqa: F403
from intone.graph.ops.elementwise import *  # noqa: F403
from intone.graph.ops.functions import *  # noqa: F403
from intone.graph.ops.gemm import *  # noqa: F403
from intone.graph.ops.movement import *  # noqa: F403
from intone.graph.ops.quantizers import *  # noqa: F403
from intone.graph.ops.recurrent import *  # noqa: F403
from intone.graph.ops.reductions import *  # noqa: F403
from intone.graph.ops.resampling import *  # noqa: F403
from intone.graph.ops.selection import *  # noqa: F403
from intone.graph.ops.windows import *  # noqa: F403
