EXTENSION = streams
MODULE_big = streams
OBJS = $(patsubst %.c,%.o,$(wildcard src/*.c src/*/*.c))
DATA = $(wildcard sql/streams--*.sql)
PGFILEDESC = "streams - append-only streams with batched notifications"

REGRESS = $(sort $(basename $(notdir $(wildcard test/sql/*.sql))))
REGRESS_OPTS = --inputdir=test --load-extension=streams
ISOLATION = $(sort $(basename $(notdir $(wildcard test/specs/*.spec))))
ISOLATION_OPTS = --inputdir=test --outputdir=. --load-extension=streams
ENCODING = UTF8
NO_LOCALE = 1
EXTRA_CLEAN = build $(OBJS:.o=.d)

override PG_CPPFLAGS += -I$(srcdir)/src

# PGXS does this by itself from PostgreSQL 16 on.
PG_CFLAGS += -fvisibility=hidden

# Have the compiler list the headers that each object depends on.
PG_CFLAGS += -MMD -MP

PG_CONFIG ?= pg_config

# These install what they need, PostgreSQL included, so they do without PGXS.
TASKS = test test-slow test-matrix test-19 test-cassert test-valgrind test-examples test-clients \
	test-clients-slow test-frameworks \
	demo demo-web bench soak lint lint-examples lint-clients format deb dist
TASKS += serve test-server test-server-slow test-conformance lint-server

ifneq ($(filter-out $(TASKS),$(or $(MAKECMDGOALS),all)),)
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PGXS not found: install PostgreSQL's server development files, or set PG_CONFIG)
endif
include $(PGXS)

-include $(OBJS:.o=.d)
$(OBJS:.o=.bc): %.bc: %.o
endif

.PHONY: $(TASKS)
test:              ; @test/run $(TESTS)
test-slow:         ; @test/run slow $(TESTS)
test-matrix:       ; @test/matrix $(VERSIONS)
test-19:           ; @test/matrix 19
test-cassert:      ; @test/cassert $(TESTS)
test-valgrind:     ; @test/cassert --valgrind $(or $(TESTS),regress isolation)
test-examples:     ; @examples/test
test-clients:      ; @clients/node/test && clients/python/test
test-clients-slow: ; @clients/node/test --slow && clients/python/test-slow
test-frameworks:   ; @clients/node-frameworks/test && clients/python/test-frameworks && examples/test firefox
demo:              ; @examples/demo/run
demo-web:          ; @examples/web/run
bench:             ; @bench/run $(BENCH)
soak:              ; @bench/soak $(SOAK)
lint:              ; @.ci/lint
lint-examples:     ; @examples/lint
lint-clients:      ; @clients/node/lint && clients/node-frameworks/lint && clients/python/lint
format:            ; @.ci/lint --format $(FILES)
deb:               ; @.ci/package deb
dist:              ; @.ci/package dist

# The HTTP server and shell command.  "make -C server" builds it.
serve:             ; @server/run
test-server:       ; @server/test/run $(TESTS)
test-server-slow:  ; @server/test/run --slow $(TESTS)
test-conformance:  ; @server/test/run --slow conformance
lint-server:       ; @server/lint
