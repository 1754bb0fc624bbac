# Each tests/fuzz/*.c is a libFuzzer target. It starts from tests/fuzz/seeds/<target>/, and keeps
# what it learns in a long run, and any input that fails, in build/fuzz/.

FUZZ := $(BUILD)/fuzz
FUZZ_CC ?= clang
FUZZ_FLAGS ?= -O1 -gline-tables-only -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard tests/fuzz/*.c)))
FUZZ_SECONDS ?=

# The support has its own clock and chance, so that waits take no time and a failure replays.
FUZZED_SOURCES := $(filter-out proto/common/clock.c,$(PROTO_SOURCES)) $(CLIENT_SOURCES) server/config/config.c \
                  $(call sources,server/base server/core tests/fuzz/support)

FUZZ_LENGTH = $(if $(FUZZ_SECONDS),-max_total_time=$(FUZZ_SECONDS),-seed=1 -runs=10000)
FUZZ_CORPUS = $(FUZZ)/$(if $(FUZZ_SECONDS),corpus,scratch)/$*

.PHONY: test-fuzz fuzz-coverage

test-fuzz: ## Fuzz each parser briefly; FUZZ_SECONDS=600 FUZZ_TARGETS=names for a long run
	$Q$(INSTALL_DEPS) build fuzz
	$Qrm -rf $(FUZZ)/scratch
	$Q$(MAKE) -j$(JOBS) $(FUZZ_TARGETS:%=run-fuzzer-%)

run-fuzzer-%: $(FUZZ)/bin/%
	@mkdir -p $(FUZZ_CORPUS)
	$Q$< $(FUZZ_LENGTH) -max_len=4096 -timeout=60 -artifact_prefix=$(FUZZ)/$*- $(FUZZ_CORPUS) \
	    tests/fuzz/seeds/$* >$(FUZZ)/$*.log 2>&1 || { tail -n 80 $(FUZZ)/$*.log; exit 1; }
	@echo "$*:" $$(grep DONE $(FUZZ)/$*.log)

fuzz-coverage: ## Show the lines that the seeds and the long runs reach
	$Q$(INSTALL_DEPS) build fuzz fuzz-coverage
	$Q$(MAKE) -j$(JOBS) FUZZ=$(FUZZ)/coverage $(FUZZ_TARGETS:%=$(FUZZ)/coverage/bin/%) \
	    FUZZ_FLAGS='-fsanitize=fuzzer -fprofile-instr-generate -fcoverage-mapping'
	$Qset -e; for target in $(FUZZ_TARGETS); do \
	    LLVM_PROFILE_FILE=$(FUZZ)/coverage/$$target.profraw $(FUZZ)/coverage/bin/$$target -runs=0 \
	        -verbosity=0 tests/fuzz/seeds/$$target $$(ls -d $(FUZZ)/corpus/$$target); done 2>/dev/null
	$Qllvm-profdata merge $(FUZZ_TARGETS:%=$(FUZZ)/coverage/%.profraw) -o $(FUZZ)/coverage/profile
	$Qllvm-cov report -instr-profile $(FUZZ)/coverage/profile -ignore-filename-regex='^$(CURDIR)/(tests|build)/' \
	    $(wordlist 2,99,$(FUZZ_TARGETS:%=-object $(FUZZ)/coverage/bin/%))

# What would reach a disk, a socket or a process goes to the target instead.
$(FUZZ)/bin/names: FUZZ_WRAPPED := readlink getcwd
$(FUZZ)/bin/settings: FUZZ_WRAPPED := settings_load fopen
$(FUZZ)/bin/webhdfs $(FUZZ)/bin/s3: FUZZ_WRAPPED := http_exchange
$(FUZZ)/bin/programs: FUZZ_WRAPPED := child_start child_send child_receive child_await child_end

$(FUZZ)/obj/%: private CC = $(FUZZ_CC)
$(FUZZ)/obj/command: FORCE
	$(call record,$(COMPILE) $(FUZZ_FLAGS))

$(FUZZ)/obj/%.o: %.c $(GENERATED) $(FUZZ)/obj/command
	@mkdir -p $(@D)
	$Q$(COMPILE) $(FUZZ_FLAGS) -c $< -o $@

$(FUZZ)/libfuzzed.a: $(patsubst %.c,$(FUZZ)/obj/%.o,$(FUZZED_SOURCES)) $(LINK_RECORD)
	$(archive)

$(FUZZ)/bin/%: private CC = $(FUZZ_CC)
$(FUZZ_TARGETS:%=$(FUZZ)/bin/%): $(FUZZ)/bin/%: $(FUZZ)/obj/tests/fuzz/%.o $(FUZZ)/libfuzzed.a
	@mkdir -p $(@D)
	$Q$(LINK) $(FUZZ_FLAGS) $^ $(FUZZ_WRAPPED:%=-Wl,--wrap=%) $(SERVER_LIBS) $(CLIENT_LIBS) -o $@

-include $(shell find $(FUZZ)/obj -name '*.d' 2>/dev/null)
