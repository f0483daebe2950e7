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

CREATE TABLE schedules (name bytea PRIMARY KEY, body bytea NOT NULL);
CREATE TRIGGER synchronous BEFORE INSERT OR UPDATE ON schedules EXECUTE FUNCTION commit_synchronously();

-- When a thread is to be woken, by the clock of the nodes. A commit does not change the index.
ALTER TABLE threads ADD wake timestamptz;
CREATE INDEX sleeping_threads ON threads (wake)
WHERE wake IS NOT NULL AND node IS NULL AND status IN ('waiting', 'interrupted');

-- Up to `room` threads that are due, earliest first, whose wake time becomes `retry`. Also the earliest time that remains.
CREATE FUNCTION take_due(due timestamptz, retry timestamptz, room bigint, OUT taken bytea[], OUT earliest timestamptz)
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    taken := '{}';
    SELECT wake INTO earliest FROM threads
    WHERE wake IS NOT NULL AND node IS NULL AND status IN ('waiting', 'interrupted') ORDER BY wake LIMIT 1;
    IF earliest <= due AND room > 0 THEN
        taken := ARRAY(
            SELECT id FROM threads WHERE wake <= due AND node IS NULL AND status IN ('waiting', 'interrupted')
            ORDER BY wake LIMIT room FOR UPDATE SKIP LOCKED
        );
        UPDATE threads SET wake = retry WHERE id = ANY (taken);
        SELECT wake INTO earliest FROM threads
        WHERE wake IS NOT NULL AND node IS NULL AND status IN ('waiting', 'interrupted') ORDER BY wake LIMIT 1;
    END IF;
END $$;

-- A search reads the threads that nobody holds from these indexes, so no commit and no throw-away thread adds to them.
ALTER TABLE threads
    ADD created timestamptz NOT NULL DEFAULT now(),
    ADD title bytea,
    -- The hashes of the title's search terms.
    ADD terms integer[],
    -- The terms are in `title_terms`, as they are from the first release on.
    ADD is_indexed boolean NOT NULL DEFAULT false;
CREATE INDEX newest_by_status ON threads (status, created, id) WHERE node IS NULL;
CREATE INDEX newest_by_owner ON threads (owner, created, id) WHERE node IS NULL;
CREATE INDEX newest_by_asker ON threads (asker, created, id) WHERE node IS NULL AND asker IS NOT NULL;
-- Not GIN, which cannot give the newest of a common term's threads without reading them all.
CREATE TABLE title_terms (created timestamptz, term integer, thread bytea, PRIMARY KEY (term, created, thread));

CREATE FUNCTION index_title(t threads) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO title_terms SELECT t.created, unnest(t.terms), t.id;
    UPDATE threads SET is_indexed = true WHERE id = t.id;
END $$;

CREATE OR REPLACE FUNCTION erase(doomed threads) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
    IF doomed.is_indexed THEN
        DELETE FROM title_terms WHERE term = ANY (doomed.terms) AND created = doomed.created AND thread = doomed.id;
    END IF;
    DELETE FROM entries WHERE thread = doomed.key;
    DELETE FROM blobs WHERE thread = doomed.key;
    DELETE FROM inbox WHERE thread = doomed.id;
    DELETE FROM threads WHERE id = doomed.id;
    IF doomed.watched THEN PERFORM ring(doomed.id); END IF;
END $$;

CREATE OR REPLACE FUNCTION dismiss(gone bigint[]) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    t threads;
BEGIN
    DELETE FROM nodes WHERE id = ANY (gone);
    FOR t IN SELECT * FROM threads WHERE node = ANY (gone) ORDER BY id FOR UPDATE LOOP
        IF t.head = 0 AND NOT EXISTS (SELECT FROM inbox WHERE thread = t.id) THEN
            PERFORM erase(t);
        ELSE
            IF t.title IS NOT NULL AND NOT t.is_indexed THEN PERFORM index_title(t); END IF;
            UPDATE threads SET node = NULL, watched = false, offered = NULL WHERE id = t.id;
            IF t.watched THEN PERFORM ring(t.id); END IF;
            PERFORM ring('');
        END IF;
    END LOOP;
END $$;

-- The newest `room` threads of one index and of those that are held, after a place in that order and created `since`.
-- It is stable, so all its statements see one moment, and a thread that is claimed or released meanwhile is not missed.
CREATE FUNCTION newest(
    source text, any_term integer[], any_status text[], of_asker bytea, of_owner bytea, with_held boolean,
    after_created timestamptz, after_id bytea, since timestamptz, room bigint
) RETURNS SETOF threads
LANGUAGE plpgsql STABLE SET search_path FROM CURRENT SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    ids bytea[];
BEGIN
    IF source = 'terms' THEN
        ids := ARRAY(SELECT thread FROM unnest(any_term) AS wanted, LATERAL (
            SELECT thread FROM title_terms
            WHERE term = wanted AND (created, thread) < (after_created, after_id) AND created >= since
            ORDER BY created DESC, thread DESC LIMIT room
        ) AS page);
    ELSIF source = 'status' THEN
        ids := ARRAY(SELECT id FROM unnest(any_status) AS wanted, LATERAL (
            SELECT id, created FROM threads
            WHERE status = wanted AND node IS NULL AND (head > 0 OR owner <> '')
                AND (created, id) < (after_created, after_id) AND created >= since
            ORDER BY created DESC, id DESC LIMIT room
        ) AS page ORDER BY created DESC, id DESC LIMIT room);
    ELSIF source = 'owner' THEN
        ids := ARRAY(
            SELECT id FROM threads
            WHERE owner = of_owner AND node IS NULL AND (head > 0 OR owner <> '')
                AND (created, id) < (after_created, after_id) AND created >= since
            ORDER BY created DESC, id DESC LIMIT room
        );
    ELSE
        ids := ARRAY(
            SELECT id FROM threads
            WHERE asker = of_asker AND node IS NULL AND (head > 0 OR owner <> '')
                AND (created, id) < (after_created, after_id) AND created >= since
            ORDER BY created DESC, id DESC LIMIT room
        );
    END IF;
    IF with_held THEN
        ids := ids || ARRAY(
            SELECT id FROM threads
            WHERE node IS NOT NULL AND (head > 0 OR owner <> '') AND (source <> 'terms' OR terms && any_term)
                AND (of_asker IS NULL OR asker = of_asker) AND (of_owner IS NULL OR owner = of_owner)
                AND (created, id) < (after_created, after_id) AND created >= since
            ORDER BY created DESC, id DESC LIMIT room
        );
    END IF;
    RETURN QUERY SELECT * FROM threads WHERE id = ANY (ids) ORDER BY created DESC, id DESC LIMIT room;
END $$;

-- Performs a group of one node's writes in order. It is one statement, so a node that freezes holds no lock.
--
-- Write `n` is entry `n` of the first twelve arrays. The other four hold the parts of the batches.
DROP FUNCTION commit_group;
CREATE FUNCTION commit_group(
    me bigint, group_serial bigint,
    kinds text[], ids bytea[], epochs bigint[], batches bigint[], sizes bigint[], names bytea[], bodies bytea[],
    owners bytea[], askers bytea[], wakes timestamptz[], titles bytea[], term_lists text[],
    part_writes integer[], part_kinds text[], part_names bytea[], part_bodies bytea[]
) RETURNS TABLE (granted boolean, previous bigint, former_status text, has_letters boolean)
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
SET jit = off AS $$
DECLARE
    w record;
    t threads;
    -- For each write that adds a batch, its thread's key and the position before its first entry. Otherwise 0.
    keys bigint[] := array_fill(0, ARRAY[cardinality(kinds)]);
    heads bigint[] := keys;
BEGIN
    -- This waits for an earlier try that is still at work, and shuts out one that arrives late.
    UPDATE nodes SET serial = group_serial, renewed = clock_timestamp() WHERE id = me AND serial < group_serial;
    IF NOT FOUND THEN
        RAISE 'the lease has ended' USING ERRCODE = 'GR001';
    END IF;
    -- Makes or locks the rows in one order, so that two nodes cannot deadlock.
    INSERT INTO threads (id, node, epoch, status)
    SELECT DISTINCT ON (id) id,
        CASE kind WHEN 'open' THEN me END,
        CASE kind WHEN 'open' THEN epoch ELSE 0 END,
        CASE kind WHEN 'open' THEN 'interrupted' ELSE 'idle' END
    FROM unnest(ids, kinds, epochs) AS given (id, kind, epoch) ORDER BY id, kind = 'open' DESC
    ON CONFLICT (id) DO UPDATE SET node = threads.node WHERE false;

    FOR w IN
        SELECT * FROM unnest(kinds, ids, epochs, batches, sizes, names, bodies, owners, askers, wakes, titles, term_lists)
        WITH ORDINALITY AS given (kind, id, epoch, batch, size, name, body, owner, asker, wake, title, terms, number)
    LOOP
        SELECT * INTO t FROM threads WHERE id = w.id;
        granted := coalesce(t.node = me AND t.epoch = w.epoch, false);
        previous := NULL; former_status := NULL; has_letters := false;

        IF w.kind IN ('append', 'open') AND granted THEN
            IF t.head = 0 OR NOT coalesce((
                SELECT epoch = w.epoch AND batch >= w.batch FROM entries
                WHERE int8send(thread) || sha256(invocation) = int8send(t.key) || sha256(w.name)
                ORDER BY position DESC LIMIT 1
            ), false) THEN
                keys[w.number] := t.key; heads[w.number] := t.head;
                UPDATE threads SET head = head + w.size, status = 'interrupted', updated = now(), offered = NULL,
                    owner = coalesce(w.owner, owner), asker = coalesce(w.asker, asker),
                    title = coalesce(title, w.title), terms = coalesce(terms, w.terms::integer[])
                WHERE id = w.id;
                IF t.watched THEN PERFORM ring(w.id); END IF;
            END IF;
        ELSIF w.kind = 'claim' AND t.node IS NULL THEN
            INSERT INTO threads (id, node, epoch) VALUES (w.id, me, w.epoch)
            ON CONFLICT (id) DO UPDATE SET node = me, epoch = w.epoch, unread = false, watched = false;
            granted := true; previous := CASE WHEN t.head > 0 THEN t.epoch END; former_status := t.status;
            has_letters := EXISTS (SELECT FROM inbox WHERE thread = w.id);
        ELSIF w.kind = 'claim' AND granted THEN
            -- A try whose answer was lost. No holder has had this epoch yet, so the thread is read afresh.
            previous := CASE WHEN t.head > 0 THEN t.epoch END; former_status := t.status; has_letters := true;
        ELSIF w.kind = 'claim' THEN
            UPDATE threads SET watched = true WHERE id = w.id AND NOT watched;
        ELSIF w.kind = 'collect' AND granted THEN
            UPDATE threads SET unread = false WHERE id = w.id AND unread;
        ELSIF w.kind = 'send' OR w.kind = 'post' AND granted THEN
            INSERT INTO inbox (thread, id, body, sent) VALUES (w.id, w.name, w.body, w.kind = 'send')
            ON CONFLICT DO NOTHING;
            INSERT INTO threads (id, status) VALUES (w.id, 'interrupted')
            ON CONFLICT (id) DO UPDATE SET status = 'interrupted', offered = NULL,
                -- One that waits for a node keeps its place.
                updated = CASE WHEN t.node IS NULL AND t.status = 'interrupted' THEN t.updated ELSE now() END,
                unread = threads.unread OR w.kind = 'send', asker = coalesce(threads.asker, w.asker),
                owner = coalesce(nullif(threads.owner, ''), w.owner, '');
            IF w.kind = 'send' THEN PERFORM ring(CASE WHEN t.node IS NULL THEN '' ELSE w.id END); END IF;
            granted := true;
        ELSIF w.kind = 'discard' AND granted AND NOT t.unread THEN
            PERFORM erase(t);
        ELSIF w.kind IN ('release', 'release until', 'discard') AND granted THEN
            IF t.title IS NOT NULL AND NOT t.is_indexed THEN PERFORM index_title(t); END IF;
            -- A letter that the holder never saw is work that it knew nothing of.
            UPDATE threads SET node = NULL, watched = false,
                wake = CASE w.kind WHEN 'release until' THEN w.wake ELSE wake END,
                status = CASE WHEN unread THEN 'interrupted' ELSE coalesce(convert_from(w.name, 'UTF8'), status) END
            WHERE id = w.id RETURNING status INTO former_status;
            IF t.watched THEN PERFORM ring(w.id); END IF;
            IF former_status = 'interrupted' THEN PERFORM ring(''); END IF;
        END IF;

        IF t.head = 0 AND (NOT granted OR w.kind IN ('release', 'release until', 'discard')) THEN
            DELETE FROM threads
            WHERE id = w.id AND head = 0 AND node IS NULL AND NOT EXISTS (SELECT FROM inbox WHERE thread = w.id);
        END IF;
        RETURN NEXT;
    END LOOP;

    WITH parts AS MATERIALIZED (
        SELECT * FROM unnest(part_writes, part_kinds, part_names, part_bodies)
        WITH ORDINALITY AS given (write, kind, name, body, number) WHERE keys[write] > 0
    ), new_blobs AS (
        INSERT INTO blobs SELECT keys[write], name, body FROM parts WHERE kind = 'blob' ON CONFLICT DO NOTHING
    ), new_notices AS (
        INSERT INTO notices SELECT name, body FROM parts WHERE kind = 'notice' ON CONFLICT DO NOTHING
    )
    INSERT INTO entries
    SELECT keys[write], heads[write] + row_number() OVER (PARTITION BY write ORDER BY number), epochs[write],
        batches[write], name, body
    FROM parts WHERE kind = 'entry';

    FOR w IN
        SELECT * FROM unnest(part_writes, part_kinds, part_names) AS given (write, kind, name)
        WHERE kind = 'consumed' AND keys[write] > 0
    LOOP
        DELETE FROM inbox WHERE thread = ids[w.write] AND id = w.name;
    END LOOP;
END $$;
