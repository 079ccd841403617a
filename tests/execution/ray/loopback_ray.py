"""Ray's command line, for a cluster whose nodes all have the address 127.0.0.1.

The setting that binds a node to loopback also makes `ray start` refuse to join a cluster. So it is overridden for the
command's own module alone.
"""

import os
from types import SimpleNamespace

if __name__ == "__main__":
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    from ray.scripts import scripts

    scripts.ray_constants = SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    scripts.main()
