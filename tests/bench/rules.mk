# The benchmark, and the load generator that the overload tests use too.

.PHONY: bench

BENCH_PROGRAMS := $(addprefix $(BUILD)/bench/,load echo api)

bench: test-programs hdfs-deps ## Measure against Redis, ZooKeeper, etcd and more; ARGS picks parts
	$Q$(INSTALL_DEPS) bench
	$QCOPYHOLD_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests:client-lib/python \
	    $(VENV)/bin/python -B -m bench $(ARGS)

E2E_HELPERS += $(BENCH_PROGRAMS)

$(BUILD)/bench/load: $(call objects,$(wildcard tests/bench/load/*.c)) $(BUILD)/obj/libproto.a
$(BUILD)/bench/echo: $(call objects,tests/bench/echo.c)
$(BUILD)/bench/api: $(call objects,tests/bench/api.c) $(STATIC_LIBRARY)

$(BENCH_PROGRAMS):
	@mkdir -p $(@D)
	$Q$(LINK) $^ $(CLIENT_LIBS) -lsqlite3 -lnghttp2 -o $@
