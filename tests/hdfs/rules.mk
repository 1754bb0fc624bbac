# The real HDFS that tests run on, and the suites that need clusters of their own.

.PHONY: hdfs-deps test-hdfs

test-e2e: hdfs-deps

hdfs-deps:
	$Q$(INSTALL_DEPS) hdfs

test-hdfs: test-programs ## Test on HDFS with failover, observers, Kerberos, TLS, encryption and HttpFS
	$Q$(INSTALL_DEPS) hdfs hdfs-suites
	$Q$(PYTEST) tests/hdfs -q $(ARGS)
