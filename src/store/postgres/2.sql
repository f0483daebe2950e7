-- Format 2. A released file never changes: a later format is a further file.

-- A node of format 1 that was cut off during the upgrade loses its lease, and cannot take another.
SELECT dismiss(ARRAY(SELECT id FROM nodes));
ALTER TABLE nodes
    ADD format integer NOT NULL DEFAULT 1 CONSTRAINT upgrade_greenroom_on_this_node CHECK (format >= 2),
    -- Its latest call of `renew`. Commits move `renewed` too, and so would hide an absence.
    ADD heartbeat timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- When it came back from its latest absence.
    ADD returned timestamptz;

-- A listing by status reads one of these in the order of its ids. No thread is in both, and a commit changes neither.
DROP INDEX unsettled_threads;
CREATE INDEX unsettled_threads ON threads (status, id) WHERE node IS NULL AND status <> 'idle';
CREATE INDEX running_threads ON threads (id) WHERE node IS NOT NULL;

-- Renews a lease, and ends those that have expired. Gives the node's threads that have letters to collect.
CREATE OR REPLACE FUNCTION renew(me bigint) RETURNS SETOF bytea
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    my_return timestamptz;
    dead bigint[];
BEGIN
    -- Half a lease counts as an absence, since a node that is back just in time may find the others just too late.
    UPDATE nodes SET renewed = clock_timestamp(), heartbeat = clock_timestamp(),
        returned = CASE WHEN heartbeat + lease / 2 < clock_timestamp() THEN clock_timestamp() ELSE returned END
    WHERE id = me RETURNING returned INTO my_return;
    IF NOT FOUND THEN
        RAISE 'the lease has ended' USING ERRCODE = 'GR001';
    END IF;
    -- What kept this node away may have kept the others away too, so they get a lease's time after its return.
    -- The same holds for the start of the database.
    dead := ARRAY(
        SELECT id FROM nodes WHERE greatest(renewed, my_return, pg_postmaster_start_time()) + lease < clock_timestamp()
        FOR UPDATE SKIP LOCKED
    );
    IF cardinality(dead) > 0 THEN PERFORM dismiss(dead); END IF;
    RETURN QUERY SELECT id FROM threads WHERE node = me AND unread;
END $$;

-- Makes a transaction wait for the disk where `synchronous_commit` is off. Triggers do it, because a setting of the
-- session would be lost behind a pooler. Heartbeats and offers need no sync, and fire none.
CREATE FUNCTION commit_synchronously() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN NULL;
END $$;
-- Every group of writes updates its node's serial.
CREATE TRIGGER synchronous BEFORE INSERT OR UPDATE OF serial ON nodes EXECUTE FUNCTION commit_synchronously();
CREATE TRIGGER synchronous BEFORE DELETE ON threads EXECUTE FUNCTION commit_synchronously();
CREATE TRIGGER synchronous BEFORE DELETE ON notices EXECUTE FUNCTION commit_synchronously();
-- An import copies into this table, even if it has no items.
CREATE TRIGGER synchronous BEFORE INSERT OR UPDATE OR DELETE ON items EXECUTE FUNCTION commit_synchronously();
