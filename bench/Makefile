# Builds the load generator and the flush shim.  bench/run calls this.

PG_CONFIG ?= pg_config
BUILD ?= ../build/bench
CFLAGS ?= -O2 -g
WARNINGS = -Wall -Wextra -Wshadow -Wformat=2 -Wmissing-prototypes -Wstrict-prototypes \
	-Wdeclaration-after-statement -Wvla
COMPILE = $(CC) -std=c99 -D_GNU_SOURCE $(WARNINGS) $(CFLAGS) $(COPT)

PQ_INCLUDE := $(shell $(PG_CONFIG) --includedir)
PQ_LIB := $(shell $(PG_CONFIG) --libdir)

all: $(BUILD)/loadgen $(BUILD)/slow_flush.so

$(BUILD)/loadgen: $(wildcard loadgen/*.[ch]) | $(BUILD)
	$(COMPILE) -I$(PQ_INCLUDE) -o $@ $(filter %.c,$^) \
		-L$(PQ_LIB) -Wl,-rpath,$(PQ_LIB) -lpq -lhiredis -lm

$(BUILD)/slow_flush.so: slow_flush.c | $(BUILD)
	$(COMPILE) -shared -fPIC -o $@ $<

$(BUILD):
	mkdir -p $@

clean:
	rm -rf $(BUILD)

.PHONY: all clean
