"""Every parser that Moorage has, by name."""

from tests.fuzz.targets import bodies, cluster, files, node, records

TARGETS = cluster.TARGETS | records.TARGETS | bodies.TARGETS | files.TARGETS | node.TARGETS
