# Real processes under kills, pauses and partitions, and the check of what their clients saw.

.PHONY: test-faults fault-programs

FAULTS ?= 60
# The system's Go comes first: it has its standard library compiled already.
GO ?= PATH=/usr/bin:$$PATH go

test-faults: fault-programs ## Kill, stop and partition servers and clients; FAULTS=1000 for more
	$QFAULTS=$(FAULTS) $(PYTEST) tests/faults -q -s $(ARGS)

fault-programs: all
	$Q$(INSTALL_DEPS) test faults
	$Q$(MAKE) -j$(JOBS) -s $(BUILD)/tests/fault_client $(BUILD)/tests/check_history $(VENV)/ready

$(BUILD)/tests/fault_client: $(call objects,$(wildcard tests/faults/client/*.c)) $(STATIC_LIBRARY)
	@mkdir -p $(@D)
	$Q$(LINK) $^ -Wl,--wrap=rename $(CLIENT_LIBS) -o $@

$(BUILD)/tests/check_history: $(wildcard tests/faults/checker/*)
	$Qcd tests/faults/checker && CGO_ENABLED=0 $(GO) build -buildvcs=false -o $(abspath $@) .
