"""Runs Ray's command line on loopback alone. By itself, Ray refuses a second node or listens on every interface."""

from infra.ports import LOOPBACK
from infra.ray_cluster import without_dashboard_process

if __name__ == "__main__":
    from ray._private import ray_constants, services
    from ray.scripts.scripts import main

    ray_constants.ENABLE_RAY_CLUSTER = True
    services.node_ip_address_from_perspective = lambda address=None: LOOPBACK
    with without_dashboard_process():
        main()
