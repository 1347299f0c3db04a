"""Every parser that Moorage has, by name."""

from tests.fuzz.targets import answers, bodies, cluster, files, node, records

TARGETS = cluster.TARGETS | records.TARGETS | bodies.TARGETS | answers.TARGETS | files.TARGETS | node.TARGETS
