"""The connection to Ray, and what the cluster behind it can hold.

Never call Ray outside `connect`. Ray would then start an instance of its own, which listens on
every interface and contacts cloud metadata addresses. Importing Ray earlier does no harm.
"""

from ccr_ray.cluster.connection import connect, ray_on_demand
from ccr_ray.cluster.resources import Capacity, NodeGroup, capacity, require

__all__ = ["Capacity", "NodeGroup", "capacity", "connect", "ray_on_demand", "require"]
