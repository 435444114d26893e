"""The connection to Ray, and what the cluster behind it can hold.

Importers need do nothing: this package imports Ray only when called, and `connect` works whether
or not `ray` was imported before. Only never call Ray outside `connect`: Ray would start an
instance of its own, which listens on every interface and asks cloud metadata addresses.
"""

from ccr_ray.cluster.connection import connect, ray_on_demand
from ccr_ray.cluster.resources import Capacity, NodeGroup, capacity, require

__all__ = ["Capacity", "NodeGroup", "capacity", "connect", "ray_on_demand", "require"]
