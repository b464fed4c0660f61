EXTENSION = streams
MODULE_big = streams
OBJS = $(patsubst %.c,%.o,$(wildcard src/*.c))
DATA = $(wildcard sql/streams--*.sql)
PGFILEDESC = "streams - append-only streams with batched notifications"

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard src/*.h)
