--
-- PostgreSQL database dump
--

\restrict lA6dwoIiNEO9aF49jfeCYezrvjNdeFF3Cpa6aPDby1otSav7ooqlJNw6AD9OF70

-- Dumped from database version 18.6
-- Dumped by pg_dump version 18.6

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: greenroom; Type: SCHEMA; Schema: -; Owner: postgres
--

CREATE SCHEMA greenroom;


ALTER SCHEMA greenroom OWNER TO postgres;

--
-- Name: commit_group(bigint, bigint, text[], bytea[], bigint[], bigint[], bigint[], bytea[], bytea[], bytea[], bytea[], timestamp with time zone[], bytea[], text[], integer[], text[], bytea[], bytea[]); Type: FUNCTION; Schema: greenroom; Owner: postgres
--

CREATE FUNCTION greenroom.commit_group(me bigint, group_serial bigint, kinds text[], ids bytea[], epochs bigint[], batches bigint[], sizes bigint[], names bytea[], bodies bytea[], owners bytea[], askers bytea[], wakes timestamp with time zone[], titles bytea[], term_lists text[], part_writes integer[], part_kinds text[], part_names bytea[], part_bodies bytea[]) RETURNS TABLE(granted boolean, previous bigint, former_status text, has_letters boolean)
    LANGUAGE plpgsql
    SET search_path TO 'greenroom'
    SET enable_seqscan TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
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


ALTER FUNCTION greenroom.commit_group(me bigint, group_serial bigint, kinds text[], ids bytea[], epochs bigint[], batches bigint[], sizes bigint[], names bytea[], bodies bytea[], owners bytea[], askers bytea[], wakes timestamp with time zone[], titles bytea[], term_lists text[], part_writes integer[], part_kinds text[], part_names bytea[], part_bodies bytea[]) OWNER TO postgres;

--
-- Name: commit_synchronously(); Type: FUNCTION; Schema: greenroom; Owner: postgres
--

CREATE FUNCTION greenroom.commit_synchronously() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    RETURN NULL;
END $$;


ALTER FUNCTION greenroom.commit_synchronously() OWNER TO postgres;

--
-- Name: dismiss(bigint[]); Type: FUNCTION; Schema: greenroom; Owner: postgres
--

CREATE FUNCTION greenroom.dismiss(gone bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET search_path TO 'greenroom'
    AS $$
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


ALTER FUNCTION greenroom.dismiss(gone bigint[]) OWNER TO postgres;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: threads; Type: TABLE; Schema: greenroom; Owner: postgres
--

CREATE TABLE greenroom.threads (
    id bytea NOT NULL,
    key bigint NOT NULL,
    node bigint,
    epoch bigint DEFAULT 0 NOT NULL,
    head bigint DEFAULT 0 NOT NULL,
    status text DEFAULT 'idle'::text NOT NULL,
    owner bytea DEFAULT '\x'::bytea NOT NULL,
    asker bytea,
    updated timestamp with time zone DEFAULT now() NOT NULL,
    unread boolean DEFAULT false NOT NULL,
    watched boolean DEFAULT false NOT NULL,
    offered timestamp with time zone,
    wake timestamp with time zone,
    created timestamp with time zone DEFAULT now() NOT NULL,
    title bytea,
    terms integer[],
    is_indexed boolean DEFAULT false NOT NULL
)
WITH (fillfactor='70');


ALTER TABLE greenroom.threads OWNER TO postgres;

--
-- Name: erase(greenroom.threads); Type: FUNCTION; Schema: greenroom; Owner: postgres
--

CREATE FUNCTION greenroom.erase(doomed greenroom.threads) RETURNS void
    LANGUAGE plpgsql
    AS $$ BEGIN
    IF doomed.is_indexed THEN
        DELETE FROM title_terms WHERE term = ANY (doomed.terms) AND created = doomed.created AND thread = doomed.id;
    END IF;
    DELETE FROM entries WHERE thread = doomed.key;
    DELETE FROM blobs WHERE thread = doomed.key;
    DELETE FROM inbox WHERE thread = doomed.id;
    DELETE FROM threads WHERE id = doomed.id;
    IF doomed.watched THEN PERFORM ring(doomed.id); END IF;
END $$;


ALTER FUNCTION greenroom.erase(doomed greenroom.threads) OWNER TO postgres;

--
-- Name: index_title(greenroom.threads); Type: FUNCTION; Schema: greenroom; Owner: postgres
--

CREATE FUNCTION greenroom.index_title(t greenroom.threads) RETURNS void
    LANGUAGE plpgsql
    AS $$ BEGIN
    INSERT INTO title_terms SELECT t.created, unnest(t.terms), t.id;
    UPDATE threads SET is_indexed = true WHERE id = t.id;
END $$;


ALTER FUNCTION greenroom.index_title(t greenroom.threads) OWNER TO postgres;

--
-- Name: newest(text, integer[], text[], bytea, bytea, boolean, timestamp with time zone, bytea, timestamp with time zone, bigint); Type: FUNCTION; Schema: greenroom; Owner: postgres
--

CREATE FUNCTION greenroom.newest(source text, any_term integer[], any_status text[], of_asker bytea, of_owner bytea, with_held boolean, after_created timestamp with time zone, after_id bytea, since timestamp with time zone, room bigint) RETURNS SETOF greenroom.threads
    LANGUAGE plpgsql STABLE
    SET search_path TO 'greenroom'
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    AS $$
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


ALTER FUNCTION greenroom.newest(source text, any_term integer[], any_status text[], of_asker bytea, of_owner bytea, with_held boolean, after_created timestamp with time zone, after_id bytea, since timestamp with time zone, room bigint) OWNER TO postgres;

--
-- Name: offer(bigint, bigint); Type: FUNCTION; Schema: greenroom; Owner: postgres
--

CREATE FUNCTION greenroom.offer(me bigint, room bigint) RETURNS SETOF bytea
    LANGUAGE plpgsql
    SET search_path TO 'greenroom'
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
DECLARE
    until timestamptz;
BEGIN
    UPDATE nodes SET sought = now() WHERE id = me RETURNING now() + lease INTO until;
    RETURN QUERY UPDATE threads SET offered = until WHERE id = ANY (ARRAY(
        SELECT id FROM threads
        WHERE status = 'interrupted' AND node IS NULL AND (offered IS NULL OR offered < now()) AND until IS NOT NULL
        ORDER BY updated LIMIT room FOR UPDATE SKIP LOCKED
    )) RETURNING id;
END $$;


ALTER FUNCTION greenroom.offer(me bigint, room bigint) OWNER TO postgres;

--
-- Name: remove(bytea, timestamp with time zone); Type: FUNCTION; Schema: greenroom; Owner: postgres
--

CREATE FUNCTION greenroom.remove(doomed bytea, unchanged_since timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    SET search_path TO 'greenroom'
    AS $$
DECLARE
    t threads;
BEGIN
    SELECT * INTO t FROM threads WHERE id = doomed FOR UPDATE;
    IF t.node IS NOT NULL THEN RETURN NULL; END IF;
    IF t.id IS NULL OR t.updated > unchanged_since THEN RETURN false; END IF;
    PERFORM erase(t);
    RETURN true;
END $$;


ALTER FUNCTION greenroom.remove(doomed bytea, unchanged_since timestamp with time zone) OWNER TO postgres;

--
-- Name: renew(bigint); Type: FUNCTION; Schema: greenroom; Owner: postgres
--

CREATE FUNCTION greenroom.renew(me bigint) RETURNS SETOF bytea
    LANGUAGE plpgsql
    SET search_path TO 'greenroom'
    AS $$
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


ALTER FUNCTION greenroom.renew(me bigint) OWNER TO postgres;

--
-- Name: ring(bytea); Type: FUNCTION; Schema: greenroom; Owner: postgres
--

CREATE FUNCTION greenroom.ring(thread bytea) RETURNS void
    LANGUAGE plpgsql
    AS $$ BEGIN
    PERFORM pg_notify(current_schema(), left(encode(thread, 'hex'), 4000));
END $$;


ALTER FUNCTION greenroom.ring(thread bytea) OWNER TO postgres;

--
-- Name: take_due(timestamp with time zone, timestamp with time zone, bigint); Type: FUNCTION; Schema: greenroom; Owner: postgres
--

CREATE FUNCTION greenroom.take_due(due timestamp with time zone, retry timestamp with time zone, room bigint, OUT taken bytea[], OUT earliest timestamp with time zone) RETURNS record
    LANGUAGE plpgsql
    SET search_path TO 'greenroom'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    AS $$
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


ALTER FUNCTION greenroom.take_due(due timestamp with time zone, retry timestamp with time zone, room bigint, OUT taken bytea[], OUT earliest timestamp with time zone) OWNER TO postgres;

--
-- Name: blobs; Type: TABLE; Schema: greenroom; Owner: postgres
--

CREATE TABLE greenroom.blobs (
    thread bigint NOT NULL,
    hash bytea NOT NULL,
    body bytea NOT NULL
);


ALTER TABLE greenroom.blobs OWNER TO postgres;

--
-- Name: entries; Type: TABLE; Schema: greenroom; Owner: postgres
--

CREATE TABLE greenroom.entries (
    thread bigint NOT NULL,
    "position" bigint NOT NULL,
    epoch bigint NOT NULL,
    batch bigint NOT NULL,
    invocation bytea NOT NULL,
    body bytea NOT NULL
);


ALTER TABLE greenroom.entries OWNER TO postgres;

--
-- Name: epochs; Type: SEQUENCE; Schema: greenroom; Owner: postgres
--

CREATE SEQUENCE greenroom.epochs
    START WITH 1
    INCREMENT BY 1048576
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE greenroom.epochs OWNER TO postgres;

--
-- Name: greenroom_format; Type: TABLE; Schema: greenroom; Owner: postgres
--

CREATE TABLE greenroom.greenroom_format (
    format integer
);


ALTER TABLE greenroom.greenroom_format OWNER TO postgres;

--
-- Name: inbox; Type: TABLE; Schema: greenroom; Owner: postgres
--

CREATE TABLE greenroom.inbox (
    thread bytea NOT NULL,
    id bytea NOT NULL,
    sequence bigint NOT NULL,
    sent boolean DEFAULT false NOT NULL,
    body bytea NOT NULL
);


ALTER TABLE greenroom.inbox OWNER TO postgres;

--
-- Name: inbox_sequence_seq; Type: SEQUENCE; Schema: greenroom; Owner: postgres
--

ALTER TABLE greenroom.inbox ALTER COLUMN sequence ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME greenroom.inbox_sequence_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: items; Type: TABLE; Schema: greenroom; Owner: postgres
--

CREATE TABLE greenroom.items (
    namespace bytea NOT NULL,
    key bytea NOT NULL,
    updated timestamp with time zone NOT NULL,
    value bytea NOT NULL,
    terms bytea[] NOT NULL,
    space bytea,
    vector real[]
);


ALTER TABLE greenroom.items OWNER TO postgres;

--
-- Name: nodes; Type: TABLE; Schema: greenroom; Owner: postgres
--

CREATE TABLE greenroom.nodes (
    id bigint NOT NULL,
    lease interval NOT NULL,
    renewed timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    serial bigint DEFAULT 0 NOT NULL,
    sought timestamp with time zone,
    format integer DEFAULT 1 NOT NULL,
    heartbeat timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    returned timestamp with time zone,
    CONSTRAINT upgrade_greenroom_on_this_node CHECK ((format >= 2))
);


ALTER TABLE greenroom.nodes OWNER TO postgres;

--
-- Name: nodes_id_seq; Type: SEQUENCE; Schema: greenroom; Owner: postgres
--

ALTER TABLE greenroom.nodes ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME greenroom.nodes_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: notices; Type: TABLE; Schema: greenroom; Owner: postgres
--

CREATE TABLE greenroom.notices (
    id bytea NOT NULL,
    body bytea NOT NULL
);


ALTER TABLE greenroom.notices OWNER TO postgres;

--
-- Name: schedules; Type: TABLE; Schema: greenroom; Owner: postgres
--

CREATE TABLE greenroom.schedules (
    name bytea NOT NULL,
    body bytea NOT NULL
);


ALTER TABLE greenroom.schedules OWNER TO postgres;

--
-- Name: threads_key_seq; Type: SEQUENCE; Schema: greenroom; Owner: postgres
--

ALTER TABLE greenroom.threads ALTER COLUMN key ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME greenroom.threads_key_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: title_terms; Type: TABLE; Schema: greenroom; Owner: postgres
--

CREATE TABLE greenroom.title_terms (
    created timestamp with time zone NOT NULL,
    term integer NOT NULL,
    thread bytea NOT NULL
);


ALTER TABLE greenroom.title_terms OWNER TO postgres;

--
-- Data for Name: blobs; Type: TABLE DATA; Schema: greenroom; Owner: postgres
--

COPY greenroom.blobs (thread, hash, body) FROM stdin;
1	\\x34366431653734376264303132323035386636346361333032626663396161346462653033666437616632383736666562333463393566646130383664316638	\\x4a564245526930784c6a63675953426d6157786c
1	\\x65336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535	\\x
1	\\x32303363316666366239366464393435373237343338393130636262636534663864636530613062316137333664663536313730333435396136353236396530	\\x5b7b226e616d65223a2261736b5f717569636b222c226465736372697074696f6e223a2241736b20717569636b2061207175657374696f6e2e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227175657374696f6e223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227175657374696f6e225d7d7d2c7b226e616d65223a2261736b5f736c6f77222c226465736372697074696f6e223a2241736b20736c6f772061207175657374696f6e2e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227175657374696f6e223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227175657374696f6e225d7d7d2c7b226e616d65223a2273746172745f776f726b6572222c226465736372697074696f6e223a2241736b20776f726b65722061207175657374696f6e2e20576f726b7320696e20746865206261636b67726f756e643a2074686520726573756c7420636f6d6573206c617465722c2061732061206d6573736167652e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227175657374696f6e223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227175657374696f6e225d7d7d2c7b226e616d65223a226e6f7465222c226465736372697074696f6e223a22222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b7d7d7d2c7b226e616d65223a226d61696c222c226465736372697074696f6e223a22222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b7d7d7d2c7b226e616d65223a2273686970222c226465736372697074696f6e223a22222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b7d7d7d2c7b226e616d65223a22636865636b5f7461736b222c226465736372697074696f6e223a2253656520686f772061206261636b67726f756e64207461736b20697320646f696e672e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d7d2c227265717569726564223a5b227461736b225d7d7d2c7b226e616d65223a226d6573736167655f7461736b222c226465736372697074696f6e223a2253656e642061206261636b67726f756e64207461736b206675727468657220696e737472756374696f6e732e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d2c226d657373616765223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227461736b222c226d657373616765225d7d7d2c7b226e616d65223a22776169745f666f725f7461736b222c226465736372697074696f6e223a225761697420756e74696c2061206261636b67726f756e64207461736b2068617320656e6465642e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d7d2c227265717569726564223a5b227461736b225d7d7d2c7b226e616d65223a2263616e63656c5f7461736b222c226465736372697074696f6e223a2253746f702061206261636b67726f756e64207461736b2e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d7d2c227265717569726564223a5b227461736b225d7d7d2c7b226e616d65223a227472616e736665725f746f5f636c6f736572222c226465736372697074696f6e223a2248616e642074686520636f6e766572736174696f6e20746f20636c6f7365722e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b22726561736f6e223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2257687920796f752068616e64206f7665722e227d7d7d7d5d
1	\\x34663533636461313863326261613063303335346262356639613365636265356564313261623464386531316261383733633266313131363132303262393435	\\x5b5d
10	\\x65336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535	\\x
10	\\x32303363316666366239366464393435373237343338393130636262636534663864636530613062316137333664663536313730333435396136353236396530	\\x5b7b226e616d65223a2261736b5f717569636b222c226465736372697074696f6e223a2241736b20717569636b2061207175657374696f6e2e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227175657374696f6e223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227175657374696f6e225d7d7d2c7b226e616d65223a2261736b5f736c6f77222c226465736372697074696f6e223a2241736b20736c6f772061207175657374696f6e2e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227175657374696f6e223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227175657374696f6e225d7d7d2c7b226e616d65223a2273746172745f776f726b6572222c226465736372697074696f6e223a2241736b20776f726b65722061207175657374696f6e2e20576f726b7320696e20746865206261636b67726f756e643a2074686520726573756c7420636f6d6573206c617465722c2061732061206d6573736167652e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227175657374696f6e223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227175657374696f6e225d7d7d2c7b226e616d65223a226e6f7465222c226465736372697074696f6e223a22222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b7d7d7d2c7b226e616d65223a226d61696c222c226465736372697074696f6e223a22222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b7d7d7d2c7b226e616d65223a2273686970222c226465736372697074696f6e223a22222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b7d7d7d2c7b226e616d65223a22636865636b5f7461736b222c226465736372697074696f6e223a2253656520686f772061206261636b67726f756e64207461736b20697320646f696e672e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d7d2c227265717569726564223a5b227461736b225d7d7d2c7b226e616d65223a226d6573736167655f7461736b222c226465736372697074696f6e223a2253656e642061206261636b67726f756e64207461736b206675727468657220696e737472756374696f6e732e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d2c226d657373616765223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227461736b222c226d657373616765225d7d7d2c7b226e616d65223a22776169745f666f725f7461736b222c226465736372697074696f6e223a225761697420756e74696c2061206261636b67726f756e64207461736b2068617320656e6465642e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d7d2c227265717569726564223a5b227461736b225d7d7d2c7b226e616d65223a2263616e63656c5f7461736b222c226465736372697074696f6e223a2253746f702061206261636b67726f756e64207461736b2e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d7d2c227265717569726564223a5b227461736b225d7d7d2c7b226e616d65223a227472616e736665725f746f5f636c6f736572222c226465736372697074696f6e223a2248616e642074686520636f6e766572736174696f6e20746f20636c6f7365722e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b22726561736f6e223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2257687920796f752068616e64206f7665722e227d7d7d7d5d
15	\\x65336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535	\\x
15	\\x32303363316666366239366464393435373237343338393130636262636534663864636530613062316137333664663536313730333435396136353236396530	\\x5b7b226e616d65223a2261736b5f717569636b222c226465736372697074696f6e223a2241736b20717569636b2061207175657374696f6e2e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227175657374696f6e223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227175657374696f6e225d7d7d2c7b226e616d65223a2261736b5f736c6f77222c226465736372697074696f6e223a2241736b20736c6f772061207175657374696f6e2e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227175657374696f6e223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227175657374696f6e225d7d7d2c7b226e616d65223a2273746172745f776f726b6572222c226465736372697074696f6e223a2241736b20776f726b65722061207175657374696f6e2e20576f726b7320696e20746865206261636b67726f756e643a2074686520726573756c7420636f6d6573206c617465722c2061732061206d6573736167652e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227175657374696f6e223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227175657374696f6e225d7d7d2c7b226e616d65223a226e6f7465222c226465736372697074696f6e223a22222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b7d7d7d2c7b226e616d65223a226d61696c222c226465736372697074696f6e223a22222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b7d7d7d2c7b226e616d65223a2273686970222c226465736372697074696f6e223a22222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b7d7d7d2c7b226e616d65223a22636865636b5f7461736b222c226465736372697074696f6e223a2253656520686f772061206261636b67726f756e64207461736b20697320646f696e672e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d7d2c227265717569726564223a5b227461736b225d7d7d2c7b226e616d65223a226d6573736167655f7461736b222c226465736372697074696f6e223a2253656e642061206261636b67726f756e64207461736b206675727468657220696e737472756374696f6e732e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d2c226d657373616765223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227461736b222c226d657373616765225d7d7d2c7b226e616d65223a22776169745f666f725f7461736b222c226465736372697074696f6e223a225761697420756e74696c2061206261636b67726f756e64207461736b2068617320656e6465642e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d7d2c227265717569726564223a5b227461736b225d7d7d2c7b226e616d65223a2263616e63656c5f7461736b222c226465736372697074696f6e223a2253746f702061206261636b67726f756e64207461736b2e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d7d2c227265717569726564223a5b227461736b225d7d7d2c7b226e616d65223a227472616e736665725f746f5f636c6f736572222c226465736372697074696f6e223a2248616e642074686520636f6e766572736174696f6e20746f20636c6f7365722e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b22726561736f6e223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2257687920796f752068616e64206f7665722e227d7d7d7d5d
21	\\x65336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535	\\x
21	\\x32303363316666366239366464393435373237343338393130636262636534663864636530613062316137333664663536313730333435396136353236396530	\\x5b7b226e616d65223a2261736b5f717569636b222c226465736372697074696f6e223a2241736b20717569636b2061207175657374696f6e2e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227175657374696f6e223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227175657374696f6e225d7d7d2c7b226e616d65223a2261736b5f736c6f77222c226465736372697074696f6e223a2241736b20736c6f772061207175657374696f6e2e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227175657374696f6e223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227175657374696f6e225d7d7d2c7b226e616d65223a2273746172745f776f726b6572222c226465736372697074696f6e223a2241736b20776f726b65722061207175657374696f6e2e20576f726b7320696e20746865206261636b67726f756e643a2074686520726573756c7420636f6d6573206c617465722c2061732061206d6573736167652e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227175657374696f6e223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227175657374696f6e225d7d7d2c7b226e616d65223a226e6f7465222c226465736372697074696f6e223a22222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b7d7d7d2c7b226e616d65223a226d61696c222c226465736372697074696f6e223a22222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b7d7d7d2c7b226e616d65223a2273686970222c226465736372697074696f6e223a22222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b7d7d7d2c7b226e616d65223a22636865636b5f7461736b222c226465736372697074696f6e223a2253656520686f772061206261636b67726f756e64207461736b20697320646f696e672e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d7d2c227265717569726564223a5b227461736b225d7d7d2c7b226e616d65223a226d6573736167655f7461736b222c226465736372697074696f6e223a2253656e642061206261636b67726f756e64207461736b206675727468657220696e737472756374696f6e732e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d2c226d657373616765223a7b2274797065223a22737472696e67222c226d696e4c656e677468223a317d7d2c227265717569726564223a5b227461736b222c226d657373616765225d7d7d2c7b226e616d65223a22776169745f666f725f7461736b222c226465736372697074696f6e223a225761697420756e74696c2061206261636b67726f756e64207461736b2068617320656e6465642e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d7d2c227265717569726564223a5b227461736b225d7d7d2c7b226e616d65223a2263616e63656c5f7461736b222c226465736372697074696f6e223a2253746f702061206261636b67726f756e64207461736b2e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b227461736b223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2253756368206173207461736b2d312e227d7d2c227265717569726564223a5b227461736b225d7d7d2c7b226e616d65223a227472616e736665725f746f5f636c6f736572222c226465736372697074696f6e223a2248616e642074686520636f6e766572736174696f6e20746f20636c6f7365722e222c22706172616d6574657273223a7b2274797065223a226f626a656374222c2270726f70657274696573223a7b22726561736f6e223a7b2274797065223a22737472696e67222c226465736372697074696f6e223a2257687920796f752068616e64206f7665722e227d7d7d7d5d
21	\\x34663533636461313863326261613063303335346262356639613365636265356564313261623464386531316261383733633266313131363132303262393435	\\x5b5d
33	\\x65336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535	\\x
33	\\x34663533636461313863326261613063303335346262356639613365636265356564313261623464386531316261383733633266313131363132303262393435	\\x5b5d
45	\\x34663533636461313863326261613063303335346262356639613365636265356564313261623464386531316261383733633266313131363132303262393435	\\x5b5d
45	\\x65336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535	\\x
\.


--
-- Data for Name: entries; Type: TABLE DATA; Schema: greenroom; Owner: postgres
--

COPY greenroom.entries (thread, "position", epoch, batch, invocation, body) FROM stdin;
1	1	1	1	\\x6435323161623333613064656132666263353530613563373661313234376630	\\x5b312c7b226174223a313739383834343838383833372c22776f726b6564223a302c226279223a7b2270617468223a5b226c656164225d7d2c227265636f7264223a2273746172746564227d5d
1	2	1	1	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383833372c22776f726b6564223a302c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a226435323161623333613064656132666263353530613563373661313234376630227d2c227265636f7264223a7b226f70656e6564223a7b226964223a226435323161623333613064656132666263353530613563373661313234376630222c226167656e74223a226c656164222c226d657373616765223a7b22726f6c65223a2275736572222c22617574686f72223a226b696d222c22636f6e74656e74223a5b7b2274657874223a22476f2e227d2c7b226174746163686d656e74223a7b226d656469615f74797065223a226170706c69636174696f6e2f706466222c2268617368223a2234366431653734376264303132323035386636346361333032626663396161346462653033666437616632383736666562333463393566646130383664316638227d7d5d7d2c226f726967696e223a7b2275736572223a226b696d222c227265706f72746564223a747275657d7d7d7d5d
1	3	1	2	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383834332c22776f726b6564223a362c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a226435323161623333613064656132666263353530613563373661313234376630227d2c227265636f7264223a7b227265706c696564223a7b226d657373616765223a7b22726f6c65223a22617373697374616e74222c22617574686f72223a226c656164222c22636f6e74656e74223a5b7b2263616c6c223a7b226964223a2264353231616233336130646561326662633535306135633736613132343766302e31222c2270726f76696465725f6964223a22222c22746f6f6c223a2261736b5f717569636b222c22617267756d656e7473223a227b5c227175657374696f6e5c223a5c22717569636b3f5c227d227d7d2c7b2263616c6c223a7b226964223a2264353231616233336130646561326662633535306135633736613132343766302e32222c2270726f76696465725f6964223a22222c22746f6f6c223a226e6f7465222c22617267756d656e7473223a227b7d227d7d5d7d2c227573616765223a7b2263616c6c73223a312c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a317d2c2270726f6d7074223a7b22696e737472756374696f6e73223a2265336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535222c22746f6f6c73223a2232303363316666366239366464393435373237343338393130636262636534663864636530613062316137333664663536313730333435396136353236396530222c2273697a65223a7b22657374696d61746564223a323039392c22636f756e746564223a323039392c2266696c6573223a317d7d7d7d7d5d
1	4	1	2	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383834332c22776f726b6564223a362c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a226435323161623333613064656132666263353530613563373661313234376630227d2c227265636f7264223a7b2263616c6c5f73746172746564223a7b2263616c6c223a2264353231616233336130646561326662633535306135633736613132343766302e32227d7d7d5d
1	5	1	2	\\x64353231616233336130646561326662633535306135633736613132343766302e31	\\x5b312c7b226174223a313739383834343838383834332c22776f726b6564223a362c226279223a7b2270617468223a5b226c656164222c22717569636b225d7d2c227265636f7264223a2273746172746564227d5d
1	6	1	3	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383834352c22776f726b6564223a382c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a226435323161623333613064656132666263353530613563373661313234376630227d2c227265636f7264223a7b2263616c6c5f66696e6973686564223a7b2263616c6c223a2264353231616233336130646561326662633535306135633736613132343766302e32222c22726573756c74223a7b2274657874223a226e756c6c222c2275706461746573223a7b226f72646572223a377d7d7d7d2c2264657461696c73223a7b22746f6f6c223a226e6f7465227d7d5d
1	7	1	4	\\x64353231616233336130646561326662633535306135633736613132343766302e31	\\x5b312c7b226174223a313739383834343838383834352c22776f726b6564223a382c226279223a7b2270617468223a5b226c656164222c22717569636b225d7d2c227265636f7264223a7b226f70656e6564223a7b226964223a2264353231616233336130646561326662633535306135633736613132343766302e31222c226167656e74223a22717569636b222c226d657373616765223a7b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274657874223a22717569636b3f227d5d7d7d7d7d5d
1	8	1	4	\\x64353231616233336130646561326662633535306135633736613132343766302e31	\\x5b312c7b226174223a313739383834343838383834362c22776f726b6564223a392c226279223a7b2270617468223a5b226c656164222c22717569636b225d7d2c227265636f7264223a7b227265706c696564223a7b226d657373616765223a7b22726f6c65223a22617373697374616e74222c22617574686f72223a22717569636b222c22636f6e74656e74223a5b7b2274657874223a22517569636b2e227d5d7d2c227573616765223a7b2263616c6c73223a312c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a317d2c2270726f6d7074223a7b22696e737472756374696f6e73223a2265336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535222c22746f6f6c73223a2234663533636461313863326261613063303335346262356639613365636265356564313261623464386531316261383733633266313131363132303262393435227d7d7d7d5d
1	9	1	4	\\x64353231616233336130646561326662633535306135633736613132343766302e31	\\x5b312c7b226174223a313739383834343838383834362c22776f726b6564223a392c226279223a7b2270617468223a5b226c656164222c22717569636b225d7d2c227265636f7264223a7b22656e646564223a7b226964223a2264353231616233336130646561326662633535306135633736613132343766302e31222c22656e64696e67223a22616e737765726564227d7d7d5d
1	10	1	4	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383834362c22776f726b6564223a392c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a226435323161623333613064656132666263353530613563373661313234376630227d2c227265636f7264223a7b2263616c6c5f66696e6973686564223a7b2263616c6c223a2264353231616233336130646561326662633535306135633736613132343766302e31222c22726573756c74223a7b2274657874223a22517569636b2e227d7d7d2c2264657461696c73223a7b22746f6f6c223a2261736b5f717569636b227d7d5d
1	11	1	4	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383834362c22776f726b6564223a392c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a226435323161623333613064656132666263353530613563373661313234376630227d2c227265636f7264223a7b226a6f696e6564223a7b7d7d7d5d
1	12	1	5	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383835332c22776f726b6564223a31362c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a226435323161623333613064656132666263353530613563373661313234376630227d2c227265636f7264223a7b227265706c696564223a7b226d657373616765223a7b22726f6c65223a22617373697374616e74222c22617574686f72223a226c656164222c22636f6e74656e74223a5b7b2263616c6c223a7b226964223a2264353231616233336130646561326662633535306135633736613132343766302e33222c2270726f76696465725f6964223a22222c22746f6f6c223a227472616e736665725f746f5f636c6f736572222c22617267756d656e7473223a227b7d227d7d5d7d2c227573616765223a7b2263616c6c73223a312c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a317d2c2270726f6d7074223a7b22696e737472756374696f6e73223a2265336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535222c22746f6f6c73223a2232303363316666366239366464393435373237343338393130636262636534663864636530613062316137333664663536313730333435396136353236396530222c2273697a65223a7b22657374696d61746564223a323136332c22636f756e746564223a323136332c2266696c6573223a317d7d7d7d7d5d
1	13	1	5	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383835332c22776f726b6564223a31362c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a226435323161623333613064656132666263353530613563373661313234376630227d2c227265636f7264223a7b2263616c6c5f66696e6973686564223a7b2263616c6c223a2264353231616233336130646561326662633535306135633736613132343766302e33222c22726573756c74223a7b2274657874223a225472616e736665727265642066726f6d206c65616420746f20636c6f7365722c2077686f2063617272696573206f6e2066726f6d20686572652e222c227472616e73666572223a7b22746f223a22636c6f736572222c22726561736f6e223a6e756c6c2c2275706461746573223a7b7d7d7d7d7d7d5d
1	14	1	5	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383835332c22776f726b6564223a31362c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a226435323161623333613064656132666263353530613563373661313234376630227d2c227265636f7264223a7b226a6f696e6564223a7b7d7d2c2264657461696c73223a7b227472616e7366657273223a5b7b2263616c6c223a2264353231616233336130646561326662633535306135633736613132343766302e33222c22746f6f6c223a227472616e736665725f746f5f636c6f736572222c2274657874223a225472616e736665727265642066726f6d206c65616420746f20636c6f7365722c2077686f2063617272696573206f6e2066726f6d20686572652e222c2269735f6572726f72223a66616c73657d5d7d7d5d
1	15	1	5	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383835332c22776f726b6564223a31362c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a226435323161623333613064656132666263353530613563373661313234376630227d2c227265636f7264223a7b227472616e73666572726564223a7b22746f223a22636c6f736572222c22726561736f6e223a6e756c6c2c2276696577223a5b7b2277686f6c65223a5b302c355d7d5d7d7d7d5d
1	16	1	5	\\x64353231616233336130646561326662633535306135633736613132343766302e6831	\\x5b312c7b226174223a313739383834343838383835332c22776f726b6564223a31362c226279223a7b2270617468223a5b22636c6f736572225d7d2c227265636f7264223a2273746172746564227d5d
1	17	1	6	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383835352c22776f726b6564223a31382c226279223a7b2270617468223a5b22636c6f736572225d2c22696e766f636174696f6e223a2264353231616233336130646561326662633535306135633736613132343766302e6831227d2c227265636f7264223a7b227265706c696564223a7b226d657373616765223a7b22726f6c65223a22617373697374616e74222c22617574686f72223a22636c6f736572222c22636f6e74656e74223a5b7b2274657874223a22436c6f7365643a205c7530303030c3a9e78cab227d5d7d2c227573616765223a7b2263616c6c73223a312c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a317d2c2270726f6d7074223a7b22696e737472756374696f6e73223a2265336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535222c22746f6f6c73223a2234663533636461313863326261613063303335346262356639613365636265356564313261623464386531316261383733633266313131363132303262393435222c2273697a65223a7b22657374696d61746564223a313631382c22636f756e746564223a313631382c2266696c6573223a317d7d7d7d7d5d
1	18	1	6	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383835352c22776f726b6564223a31382c226279223a7b2270617468223a5b22636c6f736572225d2c22696e766f636174696f6e223a2264353231616233336130646561326662633535306135633736613132343766302e6831227d2c227265636f7264223a7b22656e646564223a7b226964223a226435323161623333613064656132666263353530613563373661313234376630222c22656e64696e67223a22616e737765726564227d7d7d5d
10	1	2	1	\\x3031613264333832623732303734336662386439613633336463636439663238	\\x5b312c7b226174223a313739383834343838383836362c22776f726b6564223a302c226279223a7b2270617468223a5b226c656164225d7d2c227265636f7264223a2273746172746564227d5d
10	2	2	1	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383836362c22776f726b6564223a302c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623732303734336662386439613633336463636439663238227d2c227265636f7264223a7b226f70656e6564223a7b226964223a223031613264333832623732303734336662386439613633336463636439663238222c226167656e74223a226c656164222c226d657373616765223a7b22726f6c65223a2275736572222c22617574686f72223a226b696d222c22636f6e74656e74223a5b7b2274657874223a22577269746520746f203c656d61696c5f67706f71797777726968756d3e2e227d5d7d2c226f726967696e223a7b2275736572223a226b696d222c227265706f72746564223a747275657d7d7d7d5d
10	3	2	1	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383836362c22776f726b6564223a302c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623732303734336662386439613633336463636439663238227d2c227265636f7264223a7b2275706461746564223a7b2275706461746573223a7b225c75303030303c656d61696c5f67706f71797777726968756d3e223a224b4f6858554e342f6852597771727067764856784f367636437252444957425061445745555035302b46683445546e4842774437586f30573375514c326378646c4f6d575657323133673d3d227d7d7d7d5d
10	4	2	2	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383837342c22776f726b6564223a372c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623732303734336662386439613633336463636439663238227d2c227265636f7264223a7b227265706c696564223a7b226d657373616765223a7b22726f6c65223a22617373697374616e74222c22617574686f72223a226c656164222c22636f6e74656e74223a5b7b2263616c6c223a7b226964223a2230316132643338326237323037343366623864396136333364636364396632382e31222c2270726f76696465725f6964223a22222c22746f6f6c223a226d61696c222c22617267756d656e7473223a227b5c22746f5c223a5c223c656d61696c5f67706f71797777726968756d3e5c227d227d7d5d7d2c227573616765223a7b2263616c6c73223a312c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a317d2c2270726f6d7074223a7b22696e737472756374696f6e73223a2265336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535222c22746f6f6c73223a2232303363316666366239366464393435373237343338393130636262636534663864636530613062316137333664663536313730333435396136353236396530222c2273697a65223a7b22657374696d61746564223a3630372c22636f756e746564223a3630377d7d7d7d7d5d
10	5	2	2	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383837342c22776f726b6564223a372c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623732303734336662386439613633336463636439663238227d2c227265636f7264223a7b22776169745f6f70656e6564223a7b2263616c6c223a2230316132643338326237323037343366623864396136333364636364396632382e31222c2270617468223a5b226c656164225d2c22746f6f6c223a226d61696c222c22617267756d656e7473223a7b22746f223a223c656d61696c5f67706f71797777726968756d3e227d2c227265736572766564223a66616c73652c227661756c74223a7b225c75303030303c656d61696c5f67706f71797777726968756d3e223a224b4f6858554e342f6852597771727067764856784f367636437252444957425061445745555035302b46683445546e4842774437586f30573375514c326378646c4f6d575657323133673d3d227d7d7d7d5d
10	6	2	2	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383837342c22776f726b6564223a372c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623732303734336662386439613633336463636439663238227d2c227265636f7264223a22706175736564227d5d
15	1	3	1	\\x3031613264333832623733353737643662646463636238373530623832326632	\\x5b312c7b226174223a313739383834343838383838392c22776f726b6564223a302c226279223a7b2270617468223a5b226c656164225d7d2c227265636f7264223a2273746172746564227d5d
15	2	3	1	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383838392c22776f726b6564223a302c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623733353737643662646463636238373530623832326632227d2c227265636f7264223a7b226f70656e6564223a7b226964223a223031613264333832623733353737643662646463636238373530623832326632222c226167656e74223a226c656164222c226d657373616765223a7b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274657874223a22476f2e227d5d7d2c226f726967696e223a7b227265706f72746564223a747275657d7d7d7d5d
15	3	3	2	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383839312c22776f726b6564223a322c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623733353737643662646463636238373530623832326632227d2c227265636f7264223a7b22756e616e737765726564223a7b22696e737472756374696f6e73223a2265336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535222c22746f6f6c73223a2232303363316666366239366464393435373237343338393130636262636534663864636530613062316137333664663536313730333435396136353236396530227d7d7d5d
15	4	3	3	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383839312c22776f726b6564223a322c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623733353737643662646463636238373530623832326632227d2c227265636f7264223a7b22656e646564223a7b226964223a223031613264333832623733353737643662646463636238373530623832326632222c22656e64696e67223a7b226661696c6564223a7b226d6f64656c223a7b226b696e64223a22756e617661696c61626c65222c226d657373616765223a22616e206f7574616765222c22737461747573223a6e756c6c7d7d7d7d7d7d5d
21	1	4	1	\\x3031613264333832623734633737363461346231396363326330316538666663	\\x5b312c7b226174223a313739383834343838383931312c22776f726b6564223a302c226279223a7b2270617468223a5b226c656164225d7d2c227265636f7264223a2273746172746564227d5d
21	2	4	1	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383931312c22776f726b6564223a302c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623734633737363461346231396363326330316538666663227d2c227265636f7264223a7b226f70656e6564223a7b226964223a223031613264333832623734633737363461346231396363326330316538666663222c226167656e74223a226c656164222c226d657373616765223a7b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274657874223a22476f2e227d5d7d2c226f726967696e223a7b22636f6e74657874223a7b2273686f70223a2253227d2c227265706f72746564223a747275657d7d7d7d5d
21	3	4	2	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383932312c22776f726b6564223a31312c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623734633737363461346231396363326330316538666663227d2c227265636f7264223a7b227265706c696564223a7b226d657373616765223a7b22726f6c65223a22617373697374616e74222c22617574686f72223a226c656164222c22636f6e74656e74223a5b7b2263616c6c223a7b226964223a2230316132643338326237346337373634613462313963633263303165386666632e31222c2270726f76696465725f6964223a22222c22746f6f6c223a2273746172745f776f726b6572222c22617267756d656e7473223a227b5c227175657374696f6e5c223a5c22776f726b5c227d227d7d5d7d2c227573616765223a7b2263616c6c73223a312c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a317d2c2270726f6d7074223a7b22696e737472756374696f6e73223a2265336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535222c22746f6f6c73223a2232303363316666366239366464393435373237343338393130636262636534663864636530613062316137333664663536313730333435396136353236396530222c2273697a65223a7b22657374696d61746564223a3539392c22636f756e746564223a3539397d7d7d7d7d5d
21	4	4	2	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383932312c22776f726b6564223a31312c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623734633737363461346231396363326330316538666663227d2c227265636f7264223a7b227461736b5f73746172746564223a7b227461736b223a2230316132643338326237346337373634613462313963633263303165386666632d7431222c2263616c6c223a2230316132643338326237346337373634613462313963633263303165386666632e31222c22746f6f6c223a2273746172745f776f726b6572222c2274657874223a22776f726b227d7d7d5d
21	5	4	2	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383932312c22776f726b6564223a31312c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623734633737363461346231396363326330316538666663227d2c227265636f7264223a7b2263616c6c5f66696e6973686564223a7b2263616c6c223a2230316132643338326237346337373634613462313963633263303165386666632e31222c22726573756c74223a7b2274657874223a2253746172746564207461736b2d312e2049747320726573756c742077696c6c20636f6d652061732061206d6573736167652e227d7d7d2c2264657461696c73223a7b22746f6f6c223a2273746172745f776f726b6572227d7d5d
21	6	4	2	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383932312c22776f726b6564223a31312c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623734633737363461346231396363326330316538666663227d2c227265636f7264223a7b226a6f696e6564223a7b7d7d7d5d
21	7	4	2	\\x30316132643338326237346337373634613462313963633263303165386666632d7431	\\x5b312c7b226174223a313739383834343838383932312c22776f726b6564223a31312c226279223a7b2270617468223a5b226c656164222c22776f726b6572225d2c22706172656e74223a223031613264333832623734633737363461346231396363326330316538666663222c2263616c6c223a2230316132643338326237346337373634613462313963633263303165386666632e31227d2c227265636f7264223a2273746172746564227d5d
21	8	4	3	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383933302c22776f726b6564223a31392c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623734633737363461346231396363326330316538666663227d2c227265636f7264223a7b227265706c696564223a7b226d657373616765223a7b22726f6c65223a22617373697374616e74222c22617574686f72223a226c656164222c22636f6e74656e74223a5b7b2263616c6c223a7b226964223a2230316132643338326237346337373634613462313963633263303165386666632e32222c2270726f76696465725f6964223a22222c22746f6f6c223a2261736b5f717569636b222c22617267756d656e7473223a227b5c227175657374696f6e5c223a5c22717569636b3f5c227d227d7d2c7b2263616c6c223a7b226964223a2230316132643338326237346337373634613462313963633263303165386666632e33222c2270726f76696465725f6964223a22222c22746f6f6c223a2261736b5f736c6f77222c22617267756d656e7473223a227b5c227175657374696f6e5c223a5c22736c6f773f5c227d227d7d2c7b2263616c6c223a7b226964223a2230316132643338326237346337373634613462313963633263303165386666632e34222c2270726f76696465725f6964223a22222c22746f6f6c223a2273686970222c22617267756d656e7473223a227b7d227d7d5d7d2c227573616765223a7b2263616c6c73223a312c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a317d2c2270726f6d7074223a7b22696e737472756374696f6e73223a2265336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535222c22746f6f6c73223a2232303363316666366239366464393435373237343338393130636262636534663864636530613062316137333664663536313730333435396136353236396530222c2273697a65223a7b22657374696d61746564223a3635322c22636f756e746564223a3635327d7d7d7d7d5d
21	9	4	3	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383933302c22776f726b6564223a31392c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623734633737363461346231396363326330316538666663227d2c227265636f7264223a7b2263616c6c5f73746172746564223a7b2263616c6c223a2230316132643338326237346337373634613462313963633263303165386666632e34227d7d7d5d
21	10	4	3	\\x30316132643338326237346337373634613462313963633263303165386666632e32	\\x5b312c7b226174223a313739383834343838383933302c22776f726b6564223a31392c226279223a7b2270617468223a5b226c656164222c22717569636b225d7d2c227265636f7264223a2273746172746564227d5d
21	11	4	3	\\x30316132643338326237346337373634613462313963633263303165386666632e33	\\x5b312c7b226174223a313739383834343838383933302c22776f726b6564223a31392c226279223a7b2270617468223a5b226c656164222c22736c6f77225d7d2c227265636f7264223a2273746172746564227d5d
21	12	4	4	\\x30316132643338326237346337373634613462313963633263303165386666632d7431	\\x5b312c7b226174223a313739383834343838383933302c22776f726b6564223a32302c226279223a7b2270617468223a5b226c656164222c22776f726b6572225d2c22706172656e74223a223031613264333832623734633737363461346231396363326330316538666663222c2263616c6c223a2230316132643338326237346337373634613462313963633263303165386666632e31227d2c227265636f7264223a7b226f70656e6564223a7b226964223a2230316132643338326237346337373634613462313963633263303165386666632d7431222c226167656e74223a22776f726b6572222c226d657373616765223a7b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274657874223a22776f726b227d5d7d7d7d7d5d
21	13	4	4	\\x30316132643338326237346337373634613462313963633263303165386666632e32	\\x5b312c7b226174223a313739383834343838383933322c22776f726b6564223a32312c226279223a7b2270617468223a5b226c656164222c22717569636b225d7d2c227265636f7264223a7b226f70656e6564223a7b226964223a2230316132643338326237346337373634613462313963633263303165386666632e32222c226167656e74223a22717569636b222c226d657373616765223a7b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274657874223a22717569636b3f227d5d7d7d7d7d5d
21	14	4	4	\\x30316132643338326237346337373634613462313963633263303165386666632e33	\\x5b312c7b226174223a313739383834343838383933322c22776f726b6564223a32312c226279223a7b2270617468223a5b226c656164222c22736c6f77225d7d2c227265636f7264223a7b226f70656e6564223a7b226964223a2230316132643338326237346337373634613462313963633263303165386666632e33222c226167656e74223a22736c6f77222c226d657373616765223a7b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274657874223a22736c6f773f227d5d7d7d7d7d5d
21	15	4	4	\\x30316132643338326237346337373634613462313963633263303165386666632e32	\\x5b312c7b226174223a313739383834343838383933322c22776f726b6564223a32322c226279223a7b2270617468223a5b226c656164222c22717569636b225d7d2c227265636f7264223a7b227265706c696564223a7b226d657373616765223a7b22726f6c65223a22617373697374616e74222c22617574686f72223a22717569636b222c22636f6e74656e74223a5b7b2274657874223a22517569636b2e227d5d7d2c227573616765223a7b2263616c6c73223a312c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a317d2c2270726f6d7074223a7b22696e737472756374696f6e73223a2265336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535222c22746f6f6c73223a2234663533636461313863326261613063303335346262356639613365636265356564313261623464386531316261383733633266313131363132303262393435227d7d7d7d5d
21	16	4	4	\\x30316132643338326237346337373634613462313963633263303165386666632e32	\\x5b312c7b226174223a313739383834343838383933322c22776f726b6564223a32322c226279223a7b2270617468223a5b226c656164222c22717569636b225d7d2c227265636f7264223a7b22656e646564223a7b226964223a2230316132643338326237346337373634613462313963633263303165386666632e32222c22656e64696e67223a22616e737765726564227d7d7d5d
21	17	4	4	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383933332c22776f726b6564223a32322c226279223a7b2270617468223a5b226c656164225d2c22696e766f636174696f6e223a223031613264333832623734633737363461346231396363326330316538666663227d2c227265636f7264223a7b2263616c6c5f66696e6973686564223a7b2263616c6c223a2230316132643338326237346337373634613462313963633263303165386666632e32222c22726573756c74223a7b2274657874223a22517569636b2e227d7d7d2c2264657461696c73223a7b22746f6f6c223a2261736b5f717569636b227d7d5d
33	1	5	1	\\x3031613264333832623737633736626638623133346630343963666531333139	\\x5b312c7b226174223a313739383834343838383936392c22776f726b6564223a302c226279223a7b2270617468223a5b22666c6f77225d7d2c227265636f7264223a2273746172746564227d5d
33	2	5	1	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383936392c22776f726b6564223a302c226279223a7b2270617468223a5b22666c6f77225d2c22696e766f636174696f6e223a223031613264333832623737633736626638623133346630343963666531333139227d2c227265636f7264223a7b226f70656e6564223a7b226964223a223031613264333832623737633736626638623133346630343963666531333139222c226167656e74223a22666c6f77222c226d657373616765223a7b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274657874223a22476f2e227d5d7d2c226f726967696e223a7b227265706f72746564223a747275652c226167656e74223a22666c6f77227d7d7d7d5d
33	3	5	2	\\x30316132643338326237376337366266386231333466303439636665313331392e65386666616665383630663362303435316635362d31	\\x5b312c7b226174223a313739383834343838383937312c22776f726b6564223a322c226279223a7b2270617468223a5b22666c6f77222c22717569636b225d7d2c227265636f7264223a2273746172746564227d5d
33	4	5	3	\\x30316132643338326237376337366266386231333466303439636665313331392e65386666616665383630663362303435316635362d31	\\x5b312c7b226174223a313739383834343838383937332c22776f726b6564223a342c226279223a7b2270617468223a5b22666c6f77222c22717569636b225d7d2c227265636f7264223a7b226f70656e6564223a7b226964223a2230316132643338326237376337366266386231333466303439636665313331392e65386666616665383630663362303435316635362d31222c226167656e74223a22717569636b222c226d657373616765223a7b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274657874223a226669727374227d5d7d7d7d7d5d
33	5	5	3	\\x30316132643338326237376337366266386231333466303439636665313331392e65386666616665383630663362303435316635362d31	\\x5b312c7b226174223a313739383834343838383937342c22776f726b6564223a342c226279223a7b2270617468223a5b22666c6f77222c22717569636b225d7d2c227265636f7264223a7b227265706c696564223a7b226d657373616765223a7b22726f6c65223a22617373697374616e74222c22617574686f72223a22717569636b222c22636f6e74656e74223a5b7b2274657874223a22517569636b2e227d5d7d2c227573616765223a7b2263616c6c73223a312c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a317d2c2270726f6d7074223a7b22696e737472756374696f6e73223a2265336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535222c22746f6f6c73223a2234663533636461313863326261613063303335346262356639613365636265356564313261623464386531316261383733633266313131363132303262393435227d7d7d7d5d
33	6	5	3	\\x30316132643338326237376337366266386231333466303439636665313331392e65386666616665383630663362303435316635362d31	\\x5b312c7b226174223a313739383834343838383937342c22776f726b6564223a342c226279223a7b2270617468223a5b22666c6f77222c22717569636b225d7d2c227265636f7264223a7b22656e646564223a7b226964223a2230316132643338326237376337366266386231333466303439636665313331392e65386666616665383630663362303435316635362d31222c22656e64696e67223a22616e737765726564227d7d7d5d
33	7	5	3	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383937342c22776f726b6564223a342c226279223a7b2270617468223a5b22666c6f77225d2c22696e766f636174696f6e223a223031613264333832623737633736626638623133346630343963666531333139227d2c227265636f7264223a7b22737465705f66696e6973686564223a7b2273746570223a2230316132643338326237376337366266386231333466303439636665313331392e65386666616665383630663362303435316635362d31222c22726573756c74223a7b2274657874223a22517569636b2e227d7d7d7d5d
33	8	5	4	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383937382c22776f726b6564223a382c226279223a7b2270617468223a5b22666c6f77225d2c22696e766f636174696f6e223a223031613264333832623737633736626638623133346630343963666531333139227d2c227265636f7264223a7b22737465705f66696e6973686564223a7b2273746570223a2230316132643338326237376337366266386231333466303439636665313331392e31383666663961343763363266373338656338372d31222c22726573756c74223a7b2274657874223a2231227d7d7d7d5d
33	9	5	5	\\x30316132643338326237376337366266386231333466303439636665313331392e31646665376436306131326339646132653662662d31	\\x5b312c7b226174223a313739383834343838383937392c22776f726b6564223a392c226279223a7b2270617468223a5b22666c6f77222c22736c6f77225d7d2c227265636f7264223a2273746172746564227d5d
33	10	5	6	\\x30316132643338326237376337366266386231333466303439636665313331392e31646665376436306131326339646132653662662d31	\\x5b312c7b226174223a313739383834343838383938302c22776f726b6564223a31312c226279223a7b2270617468223a5b22666c6f77222c22736c6f77225d7d2c227265636f7264223a7b226f70656e6564223a7b226964223a2230316132643338326237376337366266386231333466303439636665313331392e31646665376436306131326339646132653662662d31222c226167656e74223a22736c6f77222c226d657373616765223a7b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274657874223a227365636f6e64227d5d7d7d7d7d5d
45	1	6	1	\\x3031613264333832623761323732653962656134666233313732623761396164	\\x5b312c7b226174223a313739383834343838383936392c22776f726b6564223a302c226279223a7b2270617468223a5b22666c6f77225d7d2c227265636f7264223a2273746172746564227d5d
45	2	6	1	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383936392c22776f726b6564223a302c226279223a7b2270617468223a5b22666c6f77225d2c22696e766f636174696f6e223a223031613264333832623761323732653962656134666233313732623761396164227d2c227265636f7264223a7b226f70656e6564223a7b226964223a223031613264333832623761323732653962656134666233313732623761396164222c226167656e74223a22666c6f77222c226d657373616765223a7b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274657874223a22476f2e227d5d7d2c226f726967696e223a7b227265706f72746564223a747275652c226167656e74223a22666c6f77227d7d7d7d5d
45	3	6	1	\\x30316132643338326237613237326539626561346662333137326237613961642e65386666616665383630663362303435316635362d31	\\x5b312c7b226174223a313739383834343838383937312c22776f726b6564223a322c226279223a7b2270617468223a5b22666c6f77222c22717569636b225d7d2c227265636f7264223a2273746172746564227d5d
45	4	6	1	\\x30316132643338326237613237326539626561346662333137326237613961642e65386666616665383630663362303435316635362d31	\\x5b312c7b226174223a313739383834343838383937332c22776f726b6564223a342c226279223a7b2270617468223a5b22666c6f77222c22717569636b225d7d2c227265636f7264223a7b226f70656e6564223a7b226964223a2230316132643338326237613237326539626561346662333137326237613961642e65386666616665383630663362303435316635362d31222c226167656e74223a22717569636b222c226d657373616765223a7b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274657874223a226669727374227d5d7d7d7d7d5d
45	5	6	1	\\x30316132643338326237613237326539626561346662333137326237613961642e65386666616665383630663362303435316635362d31	\\x5b312c7b226174223a313739383834343838383937342c22776f726b6564223a342c226279223a7b2270617468223a5b22666c6f77222c22717569636b225d7d2c227265636f7264223a7b227265706c696564223a7b226d657373616765223a7b22726f6c65223a22617373697374616e74222c22617574686f72223a22717569636b222c22636f6e74656e74223a5b7b2274657874223a22517569636b2e227d5d7d2c227573616765223a7b2263616c6c73223a312c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a317d2c2270726f6d7074223a7b22696e737472756374696f6e73223a2265336230633434323938666331633134396166626634633839393666623932343237616534316534363439623933346361343935393931623738353262383535222c22746f6f6c73223a2234663533636461313863326261613063303335346262356639613365636265356564313261623464386531316261383733633266313131363132303262393435227d7d7d7d5d
45	6	6	1	\\x30316132643338326237613237326539626561346662333137326237613961642e65386666616665383630663362303435316635362d31	\\x5b312c7b226174223a313739383834343838383937342c22776f726b6564223a342c226279223a7b2270617468223a5b22666c6f77222c22717569636b225d7d2c227265636f7264223a7b22656e646564223a7b226964223a2230316132643338326237613237326539626561346662333137326237613961642e65386666616665383630663362303435316635362d31222c22656e64696e67223a22616e737765726564227d7d7d5d
45	7	6	1	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383937342c22776f726b6564223a342c226279223a7b2270617468223a5b22666c6f77225d2c22696e766f636174696f6e223a223031613264333832623761323732653962656134666233313732623761396164227d2c227265636f7264223a7b22737465705f66696e6973686564223a7b2273746570223a2230316132643338326237613237326539626561346662333137326237613961642e65386666616665383630663362303435316635362d31222c22726573756c74223a7b2274657874223a22517569636b2e227d7d7d7d5d
45	8	6	1	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383937382c22776f726b6564223a382c226279223a7b2270617468223a5b22666c6f77225d2c22696e766f636174696f6e223a223031613264333832623761323732653962656134666233313732623761396164227d2c227265636f7264223a7b22737465705f66696e6973686564223a7b2273746570223a2230316132643338326237613237326539626561346662333137326237613961642e31383666663961343763363266373338656338372d31222c22726573756c74223a7b2274657874223a2231227d7d7d7d5d
45	9	6	1	\\x30316132643338326237613237326539626561346662333137326237613961642e31646665376436306131326339646132653662662d31	\\x5b312c7b226174223a313739383834343838383937392c22776f726b6564223a392c226279223a7b2270617468223a5b22666c6f77222c22736c6f77225d7d2c227265636f7264223a2273746172746564227d5d
45	10	6	1	\\x30316132643338326237613237326539626561346662333137326237613961642e31646665376436306131326339646132653662662d31	\\x5b312c7b226174223a313739383834343838383938302c22776f726b6564223a31312c226279223a7b2270617468223a5b22666c6f77222c22736c6f77225d7d2c227265636f7264223a7b226f70656e6564223a7b226964223a2230316132643338326237613237326539626561346662333137326237613961642e31646665376436306131326339646132653662662d31222c226167656e74223a22736c6f77222c226d657373616765223a7b22726f6c65223a2275736572222c22636f6e74656e74223a5b7b2274657874223a227365636f6e64227d5d7d7d7d7d5d
45	11	6	1	\\x6d61696e	\\x5b312c7b226174223a313739383834343838383938302c22776f726b6564223a302c226279223a7b2270617468223a5b22666c6f77222c22736c6f77225d2c22696e766f636174696f6e223a2230316132643338326237613237326539626561346662333137326237613961642e31646665376436306131326339646132653662662d31227d2c227265636f7264223a227061726b6564227d5d
\.


--
-- Data for Name: greenroom_format; Type: TABLE DATA; Schema: greenroom; Owner: postgres
--

COPY greenroom.greenroom_format (format) FROM stdin;
2
\.


--
-- Data for Name: inbox; Type: TABLE DATA; Schema: greenroom; Owner: postgres
--

COPY greenroom.inbox (thread, id, sequence, sent, body) FROM stdin;
\\x696e746572727570746564	\\x3031613264333832623736633734663138343932343431653837333834363230	1	f	\\x5b312c7b226d61696c223a7b22746f223a226d61696e222c2266726f6d223a6e756c6c2c2274657874223a2248757272792e222c2275706461746573223a7b7d2c2269735f726573756c74223a66616c73657d7d5d
\\x696e746572727570746564	\\x3031613264333832623737323730383038303130366163343232346435626465	2	f	\\x5b312c7b2261736b223a7b2270726f6d7074223a225175657565642e222c226174746163686d656e7473223a5b7b226d656469615f74797065223a226170706c69636174696f6e2f706466222c2268617368223a2234366431653734376264303132323035386636346361333032626663396161346462653033666437616632383736666562333463393566646130383664316638222c22626f6479223a224a564245526930784c6a63675953426d6157786c227d5d2c226f726967696e223a7b227265706f72746564223a747275657d2c2275706461746573223a7b7d2c227265706c61636573223a66616c73652c226f776e5f6f6e6c79223a747275657d7d5d
\.


--
-- Data for Name: items; Type: TABLE DATA; Schema: greenroom; Owner: postgres
--

COPY greenroom.items (namespace, key, updated, value, terms, space, vector) FROM stdin;
\\x6e6f7465732f6b696d	\\x7472616e73706f7274	2027-01-01 23:08:08.981108+00	\\x224b696d20647269766573206120726564206361722e22	{"\\\\x7472616e73706f7274","\\\\x6b696d","\\\\x6472697665","\\\\x61","\\\\x726564","\\\\x636172"}	\\x73796e6f6e796d732f32	{1,0}
\.


--
-- Data for Name: nodes; Type: TABLE DATA; Schema: greenroom; Owner: postgres
--

COPY greenroom.nodes (id, lease, renewed, serial, sought, format, heartbeat, returned) FROM stdin;
1	00:00:10	2027-01-01 23:08:08.996263+00	38	\N	2	2027-01-01 23:08:08.943272+00	\N
\.


--
-- Data for Name: notices; Type: TABLE DATA; Schema: greenroom; Owner: postgres
--

COPY greenroom.notices (id, body) FROM stdin;
\\x3031613264333832623731373730626662646464663935666261363135326439	\\x5b312c7b226964223a223031613264333832623731373730626662646464663935666261363135326439222c2275736572223a226b696d222c22746872656164223a2266696e6973686564222c2272756e223a226435323161623333613064656132666263353530613563373661313234376630222c226167656e74223a22636c6f736572222c2274657874223a22436c6f7365643a205c7530303030c3a9e78cab222c22656e64696e67223a22616e737765726564222c227573616765223a7b22636c6f736572223a7b2263616c6c73223a312c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a317d2c226c656164223a7b2263616c6c73223a322c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a327d2c22717569636b223a7b2263616c6c73223a312c22696e707574223a302c226f7574707574223a302c22756e6d657465726564223a317d7d7d5d
\\x3031613264333832623733623737316438346435623138323938633239363535	\\x5b312c7b226964223a223031613264333832623733623737316438346435623138323938633239363535222c22746872656164223a226661696c6564222c2272756e223a223031613264333832623733353737643662646463636238373530623832326632222c226167656e74223a226c656164222c2274657874223a22222c22656e64696e67223a7b226661696c6564223a7b226d6f64656c223a7b226b696e64223a22756e617661696c61626c65222c226d657373616765223a22616e206f7574616765222c22737461747573223a6e756c6c7d7d7d2c227573616765223a7b7d7d5d
\.


--
-- Data for Name: schedules; Type: TABLE DATA; Schema: greenroom; Owner: postgres
--

COPY greenroom.schedules (name, body) FROM stdin;
\.


--
-- Data for Name: threads; Type: TABLE DATA; Schema: greenroom; Owner: postgres
--

COPY greenroom.threads (id, key, node, epoch, head, status, owner, asker, updated, unread, watched, offered, wake, created, title, terms, is_indexed) FROM stdin;
\\x696e746572727570746564	21	\N	4	17	interrupted	\\x6c656164	\N	2027-01-01 23:08:08.953794+00	f	f	\N	\N	2027-01-01 23:08:08.909455+00	\\x476f2e	{1288757786}	t
\\x66696e6973686564	1	\N	1	18	idle	\\x636c6f736572	\\x6b696d	2027-01-01 23:08:08.856093+00	f	f	\N	\N	2027-01-01 23:08:08.822731+00	\\x476f2e	{1288757786}	t
\\x776f726b666c6f77	33	\N	5	10	interrupted	\\x666c6f77	\N	2027-01-01 23:08:08.989253+00	f	f	\N	\N	2027-01-01 23:08:08.959695+00	\\x476f2e	{1288757786}	t
\\x77616974696e67	10	\N	2	6	waiting	\\x6c656164	\\x6b696d	2027-01-01 23:08:08.874524+00	f	f	\N	\N	2027-01-01 23:08:08.865246+00	\\x577269746520746f203c656d61696c5f67706f71797777726968756d3e2e	{-2111552489,-1505698272,285050699,1715380671}	t
\\x6661696c6564	15	\N	3	4	failed	\\x6c656164	\N	2027-01-01 23:08:08.901083+00	f	f	\N	\N	2027-01-01 23:08:08.885524+00	\\x476f2e	{1288757786}	t
\\x7061726b6564	45	\N	6	11	parked	\\x666c6f77	\N	2027-01-01 23:08:08.995405+00	f	f	\N	\N	2027-01-01 23:08:08.994271+00	\\x476f2e	{1288757786}	t
\.


--
-- Data for Name: title_terms; Type: TABLE DATA; Schema: greenroom; Owner: postgres
--

COPY greenroom.title_terms (created, term, thread) FROM stdin;
2027-01-01 23:08:08.822731+00	1288757786	\\x66696e6973686564
2027-01-01 23:08:08.865246+00	-2111552489	\\x77616974696e67
2027-01-01 23:08:08.865246+00	-1505698272	\\x77616974696e67
2027-01-01 23:08:08.865246+00	285050699	\\x77616974696e67
2027-01-01 23:08:08.865246+00	1715380671	\\x77616974696e67
2027-01-01 23:08:08.885524+00	1288757786	\\x6661696c6564
2027-01-01 23:08:08.909455+00	1288757786	\\x696e746572727570746564
2027-01-01 23:08:08.959695+00	1288757786	\\x776f726b666c6f77
2027-01-01 23:08:08.994271+00	1288757786	\\x7061726b6564
\.


--
-- Name: epochs; Type: SEQUENCE SET; Schema: greenroom; Owner: postgres
--

SELECT pg_catalog.setval('greenroom.epochs', 1, true);


--
-- Name: inbox_sequence_seq; Type: SEQUENCE SET; Schema: greenroom; Owner: postgres
--

SELECT pg_catalog.setval('greenroom.inbox_sequence_seq', 3, true);


--
-- Name: nodes_id_seq; Type: SEQUENCE SET; Schema: greenroom; Owner: postgres
--

SELECT pg_catalog.setval('greenroom.nodes_id_seq', 1, true);


--
-- Name: threads_key_seq; Type: SEQUENCE SET; Schema: greenroom; Owner: postgres
--

SELECT pg_catalog.setval('greenroom.threads_key_seq', 48, true);


--
-- Name: blobs blobs_pkey; Type: CONSTRAINT; Schema: greenroom; Owner: postgres
--

ALTER TABLE ONLY greenroom.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (thread, hash);


--
-- Name: entries entries_pkey; Type: CONSTRAINT; Schema: greenroom; Owner: postgres
--

ALTER TABLE ONLY greenroom.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (thread, "position");


--
-- Name: inbox inbox_pkey; Type: CONSTRAINT; Schema: greenroom; Owner: postgres
--

ALTER TABLE ONLY greenroom.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (thread, id);


--
-- Name: items items_pkey; Type: CONSTRAINT; Schema: greenroom; Owner: postgres
--

ALTER TABLE ONLY greenroom.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (namespace, key);


--
-- Name: nodes nodes_pkey; Type: CONSTRAINT; Schema: greenroom; Owner: postgres
--

ALTER TABLE ONLY greenroom.nodes
    ADD CONSTRAINT nodes_pkey PRIMARY KEY (id);


--
-- Name: notices notices_pkey; Type: CONSTRAINT; Schema: greenroom; Owner: postgres
--

ALTER TABLE ONLY greenroom.notices
    ADD CONSTRAINT notices_pkey PRIMARY KEY (id);


--
-- Name: schedules schedules_pkey; Type: CONSTRAINT; Schema: greenroom; Owner: postgres
--

ALTER TABLE ONLY greenroom.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (name);


--
-- Name: threads threads_pkey; Type: CONSTRAINT; Schema: greenroom; Owner: postgres
--

ALTER TABLE ONLY greenroom.threads
    ADD CONSTRAINT threads_pkey PRIMARY KEY (id);


--
-- Name: title_terms title_terms_pkey; Type: CONSTRAINT; Schema: greenroom; Owner: postgres
--

ALTER TABLE ONLY greenroom.title_terms
    ADD CONSTRAINT title_terms_pkey PRIMARY KEY (term, created, thread);


--
-- Name: entries_by_invocation; Type: INDEX; Schema: greenroom; Owner: postgres
--

CREATE INDEX entries_by_invocation ON greenroom.entries USING btree (((int8send(thread) || sha256(invocation))), "position");


--
-- Name: items_by_term; Type: INDEX; Schema: greenroom; Owner: postgres
--

CREATE INDEX items_by_term ON greenroom.items USING gin (terms);


--
-- Name: newest_by_asker; Type: INDEX; Schema: greenroom; Owner: postgres
--

CREATE INDEX newest_by_asker ON greenroom.threads USING btree (asker, created, id) WHERE ((node IS NULL) AND (asker IS NOT NULL));


--
-- Name: newest_by_owner; Type: INDEX; Schema: greenroom; Owner: postgres
--

CREATE INDEX newest_by_owner ON greenroom.threads USING btree (owner, created, id) WHERE (node IS NULL);


--
-- Name: newest_by_status; Type: INDEX; Schema: greenroom; Owner: postgres
--

CREATE INDEX newest_by_status ON greenroom.threads USING btree (status, created, id) WHERE (node IS NULL);


--
-- Name: running_threads; Type: INDEX; Schema: greenroom; Owner: postgres
--

CREATE INDEX running_threads ON greenroom.threads USING btree (id) WHERE (node IS NOT NULL);


--
-- Name: sleeping_threads; Type: INDEX; Schema: greenroom; Owner: postgres
--

CREATE INDEX sleeping_threads ON greenroom.threads USING btree (wake) WHERE ((wake IS NOT NULL) AND (node IS NULL) AND (status = ANY (ARRAY['waiting'::text, 'interrupted'::text])));


--
-- Name: threads_by_asker; Type: INDEX; Schema: greenroom; Owner: postgres
--

CREATE INDEX threads_by_asker ON greenroom.threads USING btree (asker, id) WHERE (asker IS NOT NULL);


--
-- Name: threads_by_node; Type: INDEX; Schema: greenroom; Owner: postgres
--

CREATE INDEX threads_by_node ON greenroom.threads USING btree (node, unread) WHERE (node IS NOT NULL);


--
-- Name: unsettled_threads; Type: INDEX; Schema: greenroom; Owner: postgres
--

CREATE INDEX unsettled_threads ON greenroom.threads USING btree (status, id) WHERE ((node IS NULL) AND (status <> 'idle'::text));


--
-- Name: items synchronous; Type: TRIGGER; Schema: greenroom; Owner: postgres
--

CREATE TRIGGER synchronous BEFORE INSERT OR DELETE OR UPDATE ON greenroom.items FOR EACH STATEMENT EXECUTE FUNCTION greenroom.commit_synchronously();


--
-- Name: nodes synchronous; Type: TRIGGER; Schema: greenroom; Owner: postgres
--

CREATE TRIGGER synchronous BEFORE INSERT OR UPDATE OF serial ON greenroom.nodes FOR EACH STATEMENT EXECUTE FUNCTION greenroom.commit_synchronously();


--
-- Name: notices synchronous; Type: TRIGGER; Schema: greenroom; Owner: postgres
--

CREATE TRIGGER synchronous BEFORE DELETE ON greenroom.notices FOR EACH STATEMENT EXECUTE FUNCTION greenroom.commit_synchronously();


--
-- Name: schedules synchronous; Type: TRIGGER; Schema: greenroom; Owner: postgres
--

CREATE TRIGGER synchronous BEFORE INSERT OR UPDATE ON greenroom.schedules FOR EACH STATEMENT EXECUTE FUNCTION greenroom.commit_synchronously();


--
-- Name: threads synchronous; Type: TRIGGER; Schema: greenroom; Owner: postgres
--

CREATE TRIGGER synchronous BEFORE DELETE ON greenroom.threads FOR EACH STATEMENT EXECUTE FUNCTION greenroom.commit_synchronously();


--
-- PostgreSQL database dump complete
--

\unrestrict lA6dwoIiNEO9aF49jfeCYezrvjNdeFF3Cpa6aPDby1otSav7ooqlJNw6AD9OF70
