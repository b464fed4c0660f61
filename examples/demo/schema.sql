CREATE EXTENSION streams;

-- The usual way without the extension: a table, and a trigger that notifies.
CREATE TABLE messages (
	stream	text,
	seq		bigint GENERATED ALWAYS AS IDENTITY,
	data	text,
	PRIMARY KEY (stream, seq)
);

CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_notify(NEW.stream, NEW.stream);
	RETURN NULL;
END
$$;

CREATE TRIGGER announce AFTER INSERT ON messages
FOR EACH ROW EXECUTE FUNCTION announce();

-- The mean number of client sessions queued on NOTIFY's lock, over a second.
CREATE FUNCTION queued_on_notify_lock() RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
	samples	CONSTANT integer := 10;
	total	numeric := 0;
BEGIN
	FOR i IN 1..samples LOOP
		PERFORM pg_sleep(1.0 / samples);
		total := total + count(*)
		FROM pg_locks JOIN pg_stat_activity USING (pid)
		WHERE locktype = 'object' AND classid = 'pg_database'::regclass AND objid = 0
			AND NOT granted AND backend_type = 'client backend';
	END LOOP;
	RETURN round(total / samples);
END
$$;
