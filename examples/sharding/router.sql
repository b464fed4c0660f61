-- Turns an empty database into a router for two shards that have the extension:
--
--   psql -v shard0='host=a dbname=app' -v shard1='host=b dbname=app' -f router.sql
--
-- Each function runs its namesake on the shard that owns the stream.
\set ON_ERROR_STOP on
BEGIN;

CREATE EXTENSION plproxy;
CREATE SERVER shards FOREIGN DATA WRAPPER plproxy OPTIONS (p0 :'shard0', p1 :'shard1');
CREATE USER MAPPING FOR CURRENT_USER SERVER shards;

-- The lowest bit of the name's SHA-256, which an application can compute too.
-- A NULL name goes to shard 0, to be refused there in the usual words.
CREATE FUNCTION stream_shard(stream text) RETURNS integer LANGUAGE sql STABLE
RETURN coalesce(get_byte(sha256(convert_to(stream, 'UTF8')), 31) % 2, 0);

--
-- Writing
--

CREATE DOMAIN stream_name AS text;  -- as on the shards: an untyped batch is text[]

CREATE FUNCTION stream_append(stream text, data text,
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_append(stream text, data json,
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_append(stream text, data jsonb,
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_append(stream text, data bytea,
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_append_batch(stream text, data text[],
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_append_batch(stream stream_name, data json[],
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_append_batch(stream stream_name, data jsonb[],
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_append_batch(stream stream_name, data bytea[],
	expected_seq bigint DEFAULT NULL, key text DEFAULT NULL, stream_id bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_close(stream text, status text DEFAULT 'done',
	if_open boolean DEFAULT false, stream_id bigint DEFAULT NULL)
RETURNS bigint LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_touch(stream text, stream_id bigint DEFAULT NULL)
RETURNS void LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

--
-- Lifecycle
--

CREATE FUNCTION stream_create(stream text, ttl interval DEFAULT NULL,
	max_entries bigint DEFAULT NULL, max_age interval DEFAULT NULL,
	idle_timeout interval DEFAULT NULL, metadata jsonb DEFAULT NULL)
RETURNS boolean LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_configure(stream text, ttl interval DEFAULT NULL,
	max_entries bigint DEFAULT NULL, max_age interval DEFAULT NULL,
	idle_timeout interval DEFAULT NULL, metadata jsonb DEFAULT NULL)
RETURNS void LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_trim(stream text, before_seq bigint)
RETURNS bigint LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_delete(stream text)
RETURNS boolean LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

--
-- Reading.  stream_consume is left out on purpose: the shard would commit the
-- checkpoint before the caller had handled the entries.
--

CREATE TYPE stream_entry AS (stream text, seq bigint, data text, bytes bytea,
	end_status text, created_at timestamptz, stream_id bigint);

CREATE TYPE stream_state AS (stream text, stream_id bigint, first_seq bigint,
	last_seq bigint, end_status text, created_at timestamptz, ttl interval,
	max_entries bigint, max_age interval, idle_timeout interval, metadata jsonb);

CREATE FUNCTION stream_read(stream text, after bigint DEFAULT NULL,
	max_entries bigint DEFAULT 1000, wait interval DEFAULT '0', stream_id bigint DEFAULT NULL)
RETURNS SETOF stream_entry LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_info(stream text)
RETURNS SETOF stream_state LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_channel(stream text)
RETURNS text LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON stream_shard(stream); $$;

CREATE FUNCTION stream_list(prefix text DEFAULT '')
RETURNS SETOF stream_state LANGUAGE plproxy AS $$ CLUSTER 'shards'; RUN ON ALL; $$;

COMMIT;
