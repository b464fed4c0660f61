# Builds pg_streams.  On Debian it needs build-essential, pkgconf, libpq-dev,
# libevent-dev, libjansson-dev, libyajl-dev, libcjose-dev, libunistring-dev and
# libllhttp-dev (on Debian 12, node-llhttp).  The extension's Makefile does not depend on this one.

PREFIX ?= /usr/local
PKG_CONFIG ?= pkg-config
CFLAGS ?= -O2 -g
BUILD ?= ../build/server/default
PROGRAM ?= pg_streams

VERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" ../streams.control)
SOURCES := $(filter-out test/%,$(wildcard *.c */*.c))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
LIBRARIES := libpq libevent_core jansson yajl cjose

# Debian 12 has llhttp as source code only.  Strict mode is all that later versions have.
LLHTTP_SOURCES ?= /usr/share/llhttp
ifeq ($(shell $(PKG_CONFIG) --exists libllhttp || ls $(LLHTTP_SOURCES)/llhttp.c 2>/dev/null),)
LIBRARIES += libllhttp
else
LLHTTP_FLAGS := -isystem $(LLHTTP_SOURCES)/../include/llhttp -DLLHTTP_STRICT_MODE=1
OBJECTS += $(addprefix $(BUILD)/llhttp/,api.o http.o llhttp.o)
endif

WARNINGS = -Wall -Wextra -Wshadow -Wformat=2 -Wmissing-prototypes -Wstrict-prototypes \
	-Wdeclaration-after-statement -Wvla -Wno-unused-parameter -Wno-missing-field-initializers
SOURCE_FLAGS := -std=c99 -D_GNU_SOURCE -DSTREAMS_VERSION=\"$(VERSION)\" -I. $(LLHTTP_FLAGS) \
	$(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --silence-errors --cflags $(LIBRARIES)))
LIBS := $(shell $(PKG_CONFIG) --silence-errors --libs $(LIBRARIES)) -lunistring -lm -pthread
COMPILE = $(CC) $(SOURCE_FLAGS) $(WARNINGS) -fstack-protector-strong $(CPPFLAGS) $(CFLAGS) $(COPT)

$(PROGRAM): $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

# For server/test/run, which builds this with clang.
fuzzer: $(BUILD)/fuzzer
$(BUILD)/fuzzer: $(addprefix $(BUILD)/,test/fuzz.o common.o lines.o token.o serve/buffer.o serve/json.o serve/syntax.o)
	$(CC) $(CFLAGS) $(LDFLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBS)

$(BUILD)/%.o: %.c Makefile ../streams.control | libraries
	@mkdir -p $(@D)
	$(COMPILE) -MMD -MP -c -o $@ $<

$(BUILD)/llhttp/%.o: $(LLHTTP_SOURCES)/%.c
	@mkdir -p $(@D)
	$(CC) $(LLHTTP_FLAGS) $(CPPFLAGS) $(CFLAGS) -c -o $@ $<

libraries:
	@$(PKG_CONFIG) --exists --print-errors --short-errors $(LIBRARIES) || \
		{ echo 'Install the packages named at the top of server/Makefile.' >&2; exit 1; }

install: $(PROGRAM)
	install -D $(PROGRAM) $(DESTDIR)$(PREFIX)/bin/pg_streams
	install -D -m 644 pg_streams.1 $(DESTDIR)$(PREFIX)/share/man/man1/pg_streams.1

clean:
	rm -rf $(PROGRAM) $(BUILD)

# What clang-tidy needs to read the sources.
source-flags:
	@echo $(SOURCE_FLAGS)

.PHONY: fuzzer libraries install clean source-flags

-include $(OBJECTS:.o=.d) $(BUILD)/test/fuzz.d
