# The benchmark, and the load generator that the overload tests use too.

.PHONY: bench bench-release bench-programs

BENCH_PROGRAMS := $(addprefix $(BUILD)/bench/,load echo api)
BENCH = COPYHOLD_BUILD=$(abspath $(BUILD)) COPYHOLD_LIBRARY=$(abspath $(SHARED_LIBRARY)) \
        COPYHOLD_SEAWEEDFS=$(SEAWEEDFS) COPYHOLD_S3_PEERS=$(S3_PEERS) \
        COPYHOLD_TORCH_PYTHON=$(FRAMEWORKS)/bin/python SPARK_HOME=$(call spark_home,$(SPARK)) \
        PYTHONPATH=$(abspath tests):$(abspath client-lib/python):$(abspath $(PBG)):$(call pyspark,$(SPARK)) \
        $(VENV)/bin/python -B -m

bench: hdfs-deps ## Measure against Redis, ZooKeeper, etcd and more; ARGS picks parts
	$Q$(INSTALL_DEPS) build bench ha ceph
	$Q$(MAKE) -s bench-programs pbg-deps $(BUILD)/bench/hiredis $(BUILD)/frameworks-ready jar $(SPARK)/ready \
	    s3-deps $(S3_PEERS)/ready
	$Q$(BENCH) bench $(ARGS)

bench-release: ## Measure leases and barriers side by side with the release
	$Q$(INSTALL_DEPS) build bench release
	$Q$(MAKE) -s bench-programs released-programs
	$QCOPYHOLD_RELEASE=$(abspath $(RELEASE)) $(BENCH) bench release

bench-programs: all
	$Q$(INSTALL_DEPS) test
	$Q$(MAKE) -j$(JOBS) -s $(BENCH_PROGRAMS) $(VENV)/ready

test-programs: bench-programs

$(BUILD)/bench/load: $(call objects,$(wildcard tests/bench/load/*.c)) $(BUILD)/obj/libproto.a
$(BUILD)/bench/echo: $(call objects,tests/bench/echo.c) $(BUILD)/obj/libproto.a
$(BUILD)/bench/api: $(call objects,tests/bench/threads/main.c tests/bench/threads/copyhold.c) $(STATIC_LIBRARY)

# Apart from the others, so that the tests do not need hiredis.
$(BUILD)/bench/hiredis: $(call objects,tests/bench/threads/main.c tests/bench/threads/redis.c)
	@mkdir -p $(@D)
	$Q$(LINK) $^ -lhiredis -lssl -lcrypto -o $@

$(BENCH_PROGRAMS):
	@mkdir -p $(@D)
	$Q$(LINK) $^ $(CLIENT_LIBS) -lsqlite3 -lnghttp2 -o $@
