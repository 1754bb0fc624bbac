# Real S3 servers, in a network namespace, so that nothing can reach AWS or a metadata service.

SEAWEEDFS := $(call conda_folder,s3,s3)
S3_PEERS := $(call conda_folder,s3-peers,s3-peers)
S3_SERVERS ?= $(if $(COPYHOLD_TEST_ALL),seaweedfs ceph,seaweedfs)

.PHONY: test-s3 s3-deps

test-s3: s3-deps pbg-deps ## Test on SeaweedFS; S3_SERVERS='seaweedfs ceph' adds Ceph (as root)
	$Q$(MAKE) -s test-programs released-programs $(BUILD)/installed/ready
	$Qset -e; for server in $(S3_SERVERS); do echo "On $$server:"; \
	    COPYHOLD_S3_SERVER=$$server COPYHOLD_SEAWEEDFS=$(SEAWEEDFS) COPYHOLD_FRAMEWORKS=$(FRAMEWORKS) \
	    COPYHOLD_RELEASE=$(abspath $(RELEASE)) $(PBG_ENV) tests/on-loopback \
	    env $(PYTEST) tests/system/s3 -q $(IN_PARALLEL) $(ARGS); done

s3-deps:
	$Q$(INSTALL_DEPS) s3 $(filter ceph,$(S3_SERVERS))
	$Q$(MAKE) -s $(SEAWEEDFS)/ready

$(SEAWEEDFS)/ready:
	$Qdeploy/conda-env $(@D) deploy/deps/s3.conda && touch $@

$(S3_PEERS)/ready:
	$Qdeploy/conda-env $(@D) deploy/deps/s3-peers.conda && touch $@
