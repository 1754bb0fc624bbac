# The real HDFS that tests run on, and the suites that need clusters of their own.

.PHONY: hdfs-deps

test-e2e: hdfs-deps

hdfs-deps:
	$Q$(INSTALL_DEPS) hdfs
