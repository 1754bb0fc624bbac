# The deterministic simulation. docs/internals/testing.md describes it.

.PHONY: test-sim sim-programs

SIM := $(BUILD)/sim/simulate
SIM_SOURCES := $(call sources,tests/sim)
SIM_WRAPPED := gethostname getpid sched_getaffinity pthread_create pthread_join pthread_mutex_lock \
               pthread_mutex_trylock pthread_mutex_unlock pthread_cond_wait pthread_cond_signal \
               pthread_cond_broadcast mkostemp descriptor_open
SIM_LINK = $(SIM_WRAPPED:%=-Wl,--wrap=%) $(SERVER_LIBS)

# An archive, so that whatever the simulator or a mutant defines is not taken from the product.
SIM_PRODUCT := $(PROTO_SOURCES) $(call sources,server/base server/core client-lib/src) \
               server/ledger/zookeeper/leader_timing.c client-lib/store/digest.c \
               client-lib/store/s3/config.c client-lib/store/http/url.c proto/common/deadline.c

test-sim: ## Simulate faults from fixed seeds, then remove safety rules and see each caught
	$Q$(INSTALL_DEPS) build test
	$Q$(MAKE) -j$(JOBS) -s sim-programs
	$Q$(SIM) --count 20000 --jobs $(JOBS)
	$Q$(SIM)-sanitized --first 20000 --count 1000 --jobs $(JOBS)
	$Q$(SYSTEM_PYTHON) -B tests/sim/mutate.py --out $(BUILD)/sim/mutants --jobs $(JOBS) \
	    --compile "$(CC) $(subst ",\",$(LANGUAGE)) -O1" \
	    --link "$(call objects,$(SIM_SOURCES)) $(BUILD)/sim/product.a $(SIM_LINK)" $(ARGS)

sim-programs: $(SIM) $(SIM)-sanitized

# The plain build leaves the library's assertions out, so those files are compiled again.
$(BUILD)/sim/obj/%.o: %.c $(GENERATED) $(BUILD)/obj/command
	@mkdir -p $(@D)
	$Q$(COMPILE) $(CFLAGS) -c $< -o $@

-include $(shell find $(BUILD)/sim/obj -name '*.d' 2>/dev/null)

$(BUILD)/sim/product.a: $(call objects,$(filter-out $(UNCHECKED),$(SIM_PRODUCT))) \
                        $(patsubst %.c,$(BUILD)/sim/obj/%.o,$(filter $(UNCHECKED),$(SIM_PRODUCT)))
$(BUILD)/sim/product-sanitized.a: $(call sanitized,$(SIM_PRODUCT))
$(BUILD)/sim/product.a $(BUILD)/sim/product-sanitized.a: $(LINK_RECORD)
	$(archive)

$(SIM): $(call objects,$(SIM_SOURCES)) $(BUILD)/sim/product.a
	$Q$(LINK) $^ $(SIM_LINK) -o $@

$(SIM)-sanitized: $(call sanitized,$(SIM_SOURCES)) $(BUILD)/sim/product-sanitized.a
	$Q$(LINK) $(SANITIZE) $^ $(SIM_LINK) -o $@
