//! The store itself: its contract, its schema, its connections and its import.

use greenroom::model::Reply;
use greenroom::store::{Filter, Letter, Postgres, Search, Sqlite, ThreadStatus};
use greenroom::testing::{Gate, Scripted, check_store};
use greenroom::{Agent, Attachment, Status, Store, StoreError, Threads, ToolError};
use serde_json::json;

use super::postgres::{Database, Fault, PASSWORD};
use super::{node, soon};
use crate::stores::erasing::check_erasing;
use crate::stores::upgrades::{OLD_NOTES, find_old_notes};
use crate::support::*;

async fn refusal(address: &str) -> String {
    let error = Postgres::connect(address).await.unwrap_err().to_string();
    assert!(!error.contains(PASSWORD), "{error}");
    error
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn it_passes_the_store_suite_and_keeps_to_its_schema() {
    let database = Database::start().await;
    database
        .sql("CREATE SCHEMA elsewhere; CREATE EXTENSION vector SCHEMA elsewhere")
        .await;
    let store = Postgres::connect(&database.address("schema=order"))
        .await
        .unwrap();

    check_store(&store).await;

    assert!(!format!("{store:?}").contains(PASSWORD));
    assert_eq!(
        database
            .sql("SELECT count(*) FROM pg_class WHERE relnamespace = 'public'::regnamespace")
            .await,
        "0"
    );
}

/// How many rows of threads and their terms have been read, once no node is connected.
async fn rows_read(database: &Database) -> u64 {
    // A session reports its counts when it ends.
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'greenroom'";
    while database.sql(sessions).await != "0" {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    let count = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables
                 WHERE relname IN ('threads', 'title_terms')";
    database.sql(count).await.parse().unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn pages_of_a_search_reach_each_thread_once_and_a_deletion_leaves_no_terms() {
    let database = Database::start().await;
    let store = Postgres::connect(&database.address("")).await.unwrap();

    crate::stores::search::pages_reach_each_thread_once(store).await;

    let terms_of = |id| format!("SELECT count(*) FROM greenroom.title_terms WHERE thread = '{id}'");
    assert_eq!(database.sql(&terms_of("a")).await, "2");
    assert_eq!(database.sql(&terms_of("d")).await, "0");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_search_reads_a_few_pages_of_rows_with_any_filter_and_any_statistics() {
    let database = Database::start().await;
    let address = database.address("");
    let store = Postgres::connect(&address).await.unwrap();
    let runtime = start_on(
        &store,
        &Scripted::new().always("a", "Done."),
        Agent::new("a"),
    )
    .await;
    for word in ["rare", "common"] {
        runtime.thread(word).ask(word).await.unwrap();
    }
    runtime.shutdown().await;
    drop((runtime, store));
    // The rare threads are the oldest, so that a scan in the order of time would be long.
    let fill = "
        SET search_path = greenroom;
        ALTER TABLE threads SET (autovacuum_enabled = off);
        ALTER TABLE title_terms SET (autovacuum_enabled = off);
        INSERT INTO threads (id, head, status, owner, asker, title, terms, created)
        SELECT convert_to(n::text, 'UTF8'), 1, CASE WHEN n <= 10 THEN 'failed' ELSE 'idle' END,
            title, title, title, terms, to_timestamp(n)
        FROM generate_series(1, 20000) AS n
        JOIN threads ON id = CASE WHEN n <= 10 THEN 'rare' ELSE 'common' END::bytea;
        INSERT INTO title_terms SELECT created, unnest(terms), id FROM threads WHERE NOT is_indexed";
    database.sql(fill).await;
    let page = || Search::default().limit(10);
    let middle = std::time::UNIX_EPOCH + std::time::Duration::from_secs(10_000);
    let searches = [
        page(),
        page().text("rare"),
        page().text("common"),
        page().text("common").before(middle),
        page().user("rare"),
        page().user("common"),
        page().owner("rare"),
        page().owner("common").since(middle),
        page().status(ThreadStatus::Failed),
        page().status(ThreadStatus::Idle).before(middle),
    ];

    for statistics in ["SELECT", "ANALYZE"] {
        database.sql(statistics).await;
        for search in &searches {
            let before = rows_read(&database).await;
            let store = Postgres::connect(&address).await.unwrap();
            assert_eq!(store.search(search).await.unwrap().len(), 10);
            drop(store);
            let read = rows_read(&database).await - before;
            assert!((10..=50).contains(&read), "{read} for {search:?}");
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_page_by_status_reads_no_other_threads() {
    let database = Database::start().await;
    let address = database.address("");
    drop(Postgres::connect(&address).await.unwrap());
    // Each status has its ids in one stretch, so that a scan in the order of ids would be long.
    let fill = "
        INSERT INTO greenroom.threads (id, head, status, node)
        SELECT convert_to(place || '-' || n, 'UTF8'), 1, status, node
        FROM generate_series(1, 5000) AS n, (VALUES
            (1, 'idle', NULL), (2, 'waiting', NULL), (3, 'parked', NULL),
            (4, 'interrupted', -1), (5, 'interrupted', NULL)
        ) AS kinds (place, status, node);
        ANALYZE greenroom.threads";
    database.sql(fill).await;
    let before = rows_read(&database).await;

    let store = Postgres::connect(&address).await.unwrap();
    for status in [
        ThreadStatus::Running,
        ThreadStatus::Interrupted,
        ThreadStatus::Waiting,
        ThreadStatus::Parked,
    ] {
        let page = store.list(&Filter::default().status(status)).await.unwrap();
        assert_eq!(page.len(), 100);
        assert!(page.iter().all(|thread| thread.status == status));
    }
    drop(store);

    let read = rows_read(&database).await - before;
    assert!((400..500).contains(&read), "{read}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn memory_is_searched_by_keywords_until_pgvector_is_installed() {
    let database = Database::start().await;
    let team = || builder(&Scripted::new(), [Agent::new("a")]).embedder(Synonyms);
    let plain = node(team(), &database.address("")).await;
    plain.memories().put("n", "k", "a red car").await.unwrap();
    assert_eq!(
        plain.memories().search("n", "red", 5).await.unwrap().len(),
        1
    );
    assert_eq!(
        plain.memories().search("n", "automobile", 5).await.unwrap(),
        []
    );

    database.sql("CREATE EXTENSION vector").await;

    let with_vectors = node(team(), &database.address("")).await;
    assert_eq!(
        with_vectors
            .memories()
            .search("n", "automobile", 5)
            .await
            .unwrap()[0]
            .value,
        "a red car"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nodes_that_start_at_once_migrate_once_and_what_is_not_theirs_is_refused() {
    let database = Database::start().await;
    let address = database.address("");
    futures::future::try_join_all((0..8).map(|_| Postgres::connect(&address)))
        .await
        .unwrap();
    assert_eq!(database.sql("TABLE greenroom.greenroom_format").await, "2");

    database
        .sql("UPDATE greenroom.greenroom_format SET format = 99; CREATE TABLE public.orders ()")
        .await;

    assert_has(
        refusal(&address).await,
        "it has format 99, and this version of greenroom knows up to 2; upgrade",
    );
    assert_has(
        refusal(&database.address("schema=public")).await,
        "holds something else",
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_role_that_owns_only_its_schema_is_enough() {
    let database = Database::start().await;
    database
        .sql(&format!(
            "CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'; CREATE SCHEMA own AUTHORIZATION app"
        ))
        .await;
    let address = |options| database.address(options).replace("//postgres:", "//app:");

    assert_has(refusal(&address("")).await, "permission denied");
    let runtime = node(
        builder(&Scripted::new().on("a", "hello"), [Agent::new("a")]),
        &address("schema=own"),
    )
    .await;
    assert_eq!(runtime.thread("t").ask("hi").await.unwrap().text, "hello");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_wrong_password_database_or_port_is_named_without_the_password() {
    let mut database = Database::start().await;
    let address = database.address("");

    assert_has(
        refusal(&address.replace("@", "x@")).await,
        "password authentication failed",
    );
    assert_has(
        refusal(&address.replace("/postgres?", "/other?")).await,
        "database \"other\" does not exist",
    );
    database.crash().await;
    let error = refusal(&address).await;
    assert_has(&error, "cannot open postgres://postgres@127.0.0.1:");
    assert_has(&error, "refused");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn tls_is_required_and_checked_as_the_address_says() {
    let mut database = Database::start().await;
    assert_has(refusal(&database.address("sslmode=require")).await, "TLS");
    for name in ["own", "other"] {
        let request = format!(
            "req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem -subj \
             /CN={name} -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        );
        database
            .run("openssl", &request.split(' ').collect::<Vec<_>>())
            .await;
    }
    database.crash().await;
    database
        .launch(&[
            "--ssl=on",
            "--ssl_cert_file=../own.pem",
            "--ssl_key_file=../own.key",
        ])
        .await;
    let trusting =
        |file| database.address(&format!("sslrootcert={}", database.file(file).display()));

    for address in [
        database.address(""),
        database.address("sslmode=require"),
        trusting("own.pem"),
    ] {
        let _store = Postgres::connect(&address).await.unwrap();
        let sql = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE \
                   application_name = 'greenroom'";
        assert_eq!(database.sql(sql).await, "t");
    }
    assert_has(refusal(&trusting("other.pem")).await, "certificate");
    assert_has(
        refusal(&database.address("sslmode=verify-full")).await,
        "certificate",
    );
    assert_has(refusal(&trusting("own.key")).await, "holds no certificate");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn text_with_nul_is_stored_whole() {
    let database = Database::start().await;
    let model = Scripted::new()
        .on("lead", Reply::call("ask_b", json!({"question": "b\0?"})))
        .on("b", "b\0!");
    let runtime = node(
        builder(&model.on("lead", "end\0"), [lead(&["b"])]),
        &database.address(""),
    )
    .await;
    runtime.thread("t").ask("\0start").await.unwrap();
    runtime.memories().put("n", "k", "a\0b").await.unwrap();

    let threads = Threads::new(Postgres::connect(&database.address("")).await.unwrap());
    let messages = threads.read("t").await.unwrap().messages;
    assert_eq!(
        [messages[0].text(), messages[3].text()],
        ["\0start", "end\0"]
    );
    assert_eq!(messages[2].results().next().unwrap().text, "b\0!");
    assert_eq!(
        runtime.memories().search("n", "b\0", 5).await.unwrap()[0].value,
        "a\0b"
    );
    assert_eq!(
        threads
            .list(&Filter::default().user("\0").after("\0"))
            .await
            .unwrap(),
        []
    );
    assert_has(threads.read("\0").await.unwrap_err(), "there is no thread");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_write_whose_answer_is_lost_is_applied_once() {
    let database = Database::start().await;
    let network = database.network().await;
    for (number, write) in [
        "claim",
        "the question",
        "call_started",
        "pay done",
        "the answer",
        "release",
    ]
    .iter()
    .enumerate()
    {
        let (model, counter) = (
            Scripted::new()
                .on("a", calls(&["pay"]))
                .on("a", "the answer"),
            Counter::default(),
        );
        let runtime = node(
            builder(&model, [Agent::new("a").tool(counter.tool("pay"))]),
            &network.address(""),
        )
        .await;
        network.set(Fault::LosesAnswerTo(write));

        let thread = runtime.thread(format!("t{number}"));
        assert_eq!(
            soon(thread.ask("the question")).await.unwrap().text,
            "the answer"
        );

        assert!(network.is_sound(), "no write had `{write}`");
        assert_eq!(
            (
                counter.count(),
                runtime
                    .threads()
                    .read(thread.id())
                    .await
                    .unwrap()
                    .messages
                    .len()
            ),
            (1, 4)
        );
        runtime.shutdown().await;
    }
    assert_eq!(
        database
            .sql("SELECT count(DISTINCT head), count(node) FROM greenroom.threads")
            .await,
        "1|0"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_import_brings_all_of_a_sqlite_store_and_its_work_goes_on() {
    let (database, folder, gate) = (
        Database::start().await,
        tempfile::tempdir().unwrap(),
        Gate::new(),
    );
    database.sql("CREATE EXTENSION vector").await;
    let model = Scripted::new()
        .on("a", "seen\0")
        .on("a", calls(&["pay"]))
        .on("a", behind(&gate, ""))
        .always("a", "ok");
    let team = || {
        builder(
            &model,
            [Agent::new("a").tool(Counter::default().tool("pay").needs_approval())],
        )
        .embedder(Synonyms)
    };
    let sqlite = Sqlite::open(folder.path().join("store.db")).await.unwrap();
    let old = team()
        .store(sqlite.clone())
        .on_finished(async |_| Err(ToolError::new("later")))
        .start()
        .await
        .unwrap();
    let file = Attachment::new(b"%PDF-1.7 a file").unwrap();
    old.thread("done")
        .ask("look")
        .user("kim")
        .attach(file)
        .await
        .unwrap();
    let approval = old
        .thread("waiting")
        .ask("pay")
        .await
        .unwrap()
        .approvals
        .remove(0);
    let _interrupted = old.thread("interrupted").ask("one").stream();
    gate.reached(1).await;
    let queued = old
        .thread("interrupted")
        .ask("two")
        .enqueue()
        .await
        .unwrap();
    old.memories().put("n", "k", "a red car").await.unwrap();
    let postgres = Postgres::connect(&database.address("")).await.unwrap();
    assert_eq!(
        postgres.import(&sqlite).await,
        Err(StoreError::Busy("interrupted".into()))
    );
    old.shutdown().await;

    assert_eq!(postgres.import(&sqlite).await, Ok(3));

    assert_has(postgres.import(&sqlite).await.unwrap_err(), "is not empty");
    let (from, to, all) = (
        Threads::new(sqlite.clone()),
        Threads::new(postgres.clone()),
        Filter::default(),
    );
    assert_eq!(to.list(&all).await, from.list(&all).await);
    let title = from.list(&all).await.unwrap().remove(0).title.unwrap();
    let search = Search::default().text(title);
    assert!(!to.search(&search).await.unwrap().is_empty());
    assert_eq!(to.search(&search).await, from.search(&search).await);
    for thread in ["done", "waiting", "interrupted"] {
        assert_eq!(
            (to.read(thread).await, to.export(thread).await),
            (from.read(thread).await, from.export(thread).await)
        );
    }
    assert_eq!(postgres.notices("", 9).await.unwrap().len(), 1);
    assert_eq!(postgres.notices("", 9).await, sqlite.notices("", 9).await);
    assert_eq!(
        postgres
            .items()
            .unwrap()
            .outside("n", "synonyms/2", 9)
            .await
            .unwrap(),
        []
    );
    let new = team().store(postgres).start().await.unwrap();
    for query in ["red", "automobile"] {
        assert_eq!(
            new.memories().search("n", query, 5).await,
            old.memories().list("n", "", 5).await
        );
    }
    assert_eq!(
        soon(new.thread("waiting").approve(&approval.id))
            .await
            .unwrap()
            .status,
        Status::Answered
    );
    assert_eq!(
        soon(new.thread("interrupted").attach(&queued))
            .await
            .unwrap()
            .text,
        "ok"
    );
    new.thread("new").ask("hi").await.unwrap();
    assert_eq!(new.threads().read("new").await.unwrap().messages.len(), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn erasing_a_user_leaves_no_row_of_theirs() {
    let database = Database::start().await;
    check_erasing(Postgres::connect(&database.address("")).await.unwrap()).await;

    let dump = database
        .run("pg_dump", &["--schema", "greenroom", &database.address("")])
        .await;
    let hexadecimal = |text: &str| {
        text.bytes()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
    };
    assert!(dump.contains(&hexadecimal("leeword")));
    assert!(!dump.contains(&hexadecimal("kimword")));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_write_waits_for_the_disk_though_the_database_says_not_to() {
    let database = Database::start().await;
    database
        .sql("ALTER DATABASE postgres SET synchronous_commit = off")
        .await;
    let store = Postgres::connect(&database.address("")).await.unwrap();
    // A deferred trigger sees the setting that the commit will use.
    let record = "CREATE TABLE commits (what text, setting text);
                  CREATE FUNCTION record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                      INSERT INTO public.commits VALUES (TG_TABLE_NAME, \
                  current_setting('synchronous_commit'));
                      RETURN NULL;
                  END $$";
    database.sql(record).await;
    for table in ["threads", "entries", "inbox", "notices", "items"] {
        let watch = format!(
            "CREATE CONSTRAINT TRIGGER watch AFTER INSERT OR UPDATE OR DELETE ON greenroom.{table}
             INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION record()"
        );
        database.sql(&watch).await;
    }
    let folder = tempfile::tempdir().unwrap();
    let sqlite = Sqlite::open(folder.path().join("store.db")).await.unwrap();
    sqlite
        .post("imported", Letter::new("letter", Vec::new()))
        .await
        .unwrap();

    store.import(&sqlite).await.unwrap();
    check_erasing(store).await;

    assert_eq!(database.sql("SHOW synchronous_commit").await, "off");
    assert_eq!(
        database
            .sql("SELECT setting, count(DISTINCT what) FROM commits GROUP BY setting")
            .await,
        "on|5"
    );
}

async fn first_release() -> Database {
    Database::restored("tests/released/0.1.0/postgres.sql".as_ref()).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_upgrade_indexes_old_notes_anew() {
    let database = first_release().await;
    let many = "INSERT INTO greenroom.items SELECT 'notes/kim', n::text::bytea, now(), '{', '{}' \
                FROM generate_series(10, 300) n";
    database.sql(many).await;
    for (key, (text, terms, _)) in OLD_NOTES.iter().enumerate() {
        let insert = format!(
            "INSERT INTO greenroom.items
             VALUES ('notes/kim', '{key}', now(), '\"{text}\"', string_to_array('{terms}', ' \
             ')::bytea[])"
        );
        database.sql(&insert).await;
    }

    find_old_notes(Postgres::connect(&database.address("")).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_upgrade_waits_for_older_nodes_to_stop_and_then_shuts_them_out() {
    let database = first_release().await;
    database
        .sql("UPDATE greenroom.nodes SET renewed = now() + interval '1 h'")
        .await;

    assert_has(
        refusal(&database.address("")).await,
        "nodes of an older version of greenroom are using it",
    );
    assert_eq!(database.sql("TABLE greenroom.greenroom_format").await, "1");

    database
        .sql("UPDATE greenroom.nodes SET renewed = now()")
        .await;
    Postgres::connect(&database.address("")).await.unwrap();

    for (as_before, error) in [
        ("SELECT greenroom.renew(1)", "the lease has ended"),
        (
            "INSERT INTO greenroom.nodes (lease) VALUES ('10 s')",
            "upgrade_greenroom_on_this_node",
        ),
    ] {
        let output = database
            .command("psql")
            .args(["-Xc", as_before, &database.address("")])
            .output()
            .await
            .unwrap();
        assert_has(String::from_utf8_lossy(&output.stderr), error);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_node_is_told_only_of_the_wait_that_the_hook_failed_on() {
    let database = Database::start().await;
    let store = Postgres::connect(&database.address("")).await.unwrap();

    assert_eq!(
        crate::wait_hook::pages_after_a_partial_failure(store).await,
        1
    );
}
