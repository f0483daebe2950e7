//! Threads' titles, and finding threads by them.

use greenroom::policy::{Action, Kind, Pii};
use greenroom::store::{Memory, Search, Sqlite, ThreadInfo};
use greenroom::testing::Scripted;
use greenroom::{Agent, Runtime, Store, Threads};

use super::scratch;
use crate::support::*;
use crate::watched_store::Watched;

async fn answering(store: &(impl Store + Clone)) -> Runtime {
    start_on(
        store,
        &Scripted::new().always("a", "Done."),
        Agent::new("a"),
    )
    .await
}

async fn found(threads: &Threads, search: &Search) -> Vec<ThreadInfo> {
    threads.search(search).await.unwrap()
}

pub(crate) async fn ids(threads: &Threads, search: &Search) -> Vec<String> {
    let found = found(threads, search).await;
    found.into_iter().map(|thread| thread.id).collect()
}

async fn newest_title(runtime: &Runtime) -> Option<String> {
    found(&runtime.threads(), &Search::default())
        .await
        .remove(0)
        .title
}

#[tokio::test]
async fn a_title_is_one_line_and_is_cut_between_graphemes() {
    let runtime = answering(&Memory::new()).await;
    let flag = "🇯🇵";
    let family = "👩‍👩‍👧‍👦";
    for (prompt, title) in [
        (
            " Fix\r\n\tthe \u{1b}[0m\0build\u{2028}now ".to_owned(),
            "Fix the [0m build now".to_owned(),
        ),
        ("猫".repeat(100), "猫".repeat(100)),
        ("猫".repeat(101), "猫".repeat(100) + "…"),
        ("и\u{306}".repeat(101), "и\u{306}".repeat(100) + "…"),
        (flag.repeat(9999), flag.repeat(100) + "…"),
        (family.repeat(100), family.repeat(40) + "…"),
        (format!("So z{}", "\u{301}".repeat(9999)), "So…".to_owned()),
    ] {
        runtime.new_thread().ask(prompt).await.unwrap();
        assert_eq!(newest_title(&runtime).await, Some(title));
    }
}

#[tokio::test]
async fn the_first_prompt_with_text_is_the_title_as_policies_left_it() {
    let (folder, path) = scratch();
    let pii = Pii::with_key("a key for this one test").unwrap();
    let pii = pii.find(Kind::Email, Action::Placeholder).unwrap();
    let model = Scripted::new().always("a", "Done.");
    let team = builder(&model, [Agent::new("a")]).middleware(pii);
    let store = Sqlite::open(path).await.unwrap();
    let runtime = team.store(store).start().await.unwrap();
    let thread = runtime.thread("t");

    thread.ask("\u{7}").await.unwrap();
    assert_eq!(newest_title(&runtime).await, None);
    thread.ask("Write to kim@example.com").await.unwrap();
    thread.ask("Thanks").await.unwrap();

    let messages = runtime.threads().read("t").await.unwrap().messages;
    assert_eq!(newest_title(&runtime).await, Some(messages[2].text()));
    let by = async |text| ids(&runtime.threads(), &Search::default().text(text)).await;
    assert_eq!(by("write").await, ["t"]);
    assert!(by("kim").await.is_empty() && by("thanks").await.is_empty());
    runtime.shutdown().await;
    assert!(!stored(folder.path()).contains("kim@example.com"));
}

/// Threads change, come and go between the pages.
pub(crate) async fn pages_reach_each_thread_once(store: impl Store + Clone) {
    let runtime = answering(&store).await;
    let threads = runtime.threads();
    for id in ["c", "a", "e", "b", "d"] {
        runtime.thread(id).ask("Refund it").await.unwrap();
    }
    threads.fork("a", "copy", None).await.unwrap();
    let mut search = Search::default().text("REFUNDS").limit(2);
    let mut seen = Vec::new();

    while let page = found(&threads, &search).await
        && let Some(last) = page.last()
    {
        seen.extend(page.iter().map(|thread| thread.id.clone()));
        search = search.after(last);
        runtime.thread("c").ask("And?").await.unwrap();
        runtime.new_thread().ask("Refund it too").await.unwrap();
        if last.id == "d" {
            while threads.delete("d").await.is_err() {
                tokio::task::yield_now().await;
            }
        }
    }

    assert_eq!(seen, ["copy", "d", "b", "e", "a", "c"]);
}

#[tokio::test]
async fn pages_reach_each_thread_once_in_memory_on_sqlite_and_in_a_store_that_only_lists() {
    let (_folder, path) = scratch();
    pages_reach_each_thread_once(Memory::new()).await;
    pages_reach_each_thread_once(Sqlite::open(path).await.unwrap()).await;
    pages_reach_each_thread_once(Watched::default()).await;
}

#[tokio::test]
async fn a_deleted_threads_title_and_terms_leave_the_files() {
    let (folder, path) = scratch();
    let store = Sqlite::open(&path).await.unwrap();
    let runtime = answering(&store).await;
    for (id, prompt) in [
        ("deleted", "Zebras"),
        ("erased", "Quokkas"),
        ("kept", "Lemurs"),
    ] {
        runtime.thread(id).ask(prompt).user(id).await.unwrap();
    }
    runtime.ask("Throw-away ocelots").await.unwrap();
    runtime.shutdown().await;
    let db = rusqlite::Connection::open(&path).unwrap();
    let terms = "SELECT group_concat(terms, ' ' ORDER BY rowid) FROM title_terms";
    let terms: String = db.query_row(terms, [], |row| row.get(0)).unwrap();
    drop(db);
    let terms: Vec<_> = terms.split(' ').collect();

    let threads = Threads::new(store.clone());
    threads.delete("deleted").await.unwrap();
    threads.erase_user("erased").await.unwrap();
    drop((threads, runtime));
    store.flush().await.unwrap();

    let files = stored(folder.path());
    let kept = |texts: &[&str]| -> Vec<_> { texts.iter().map(|it| files.contains(it)).collect() };
    assert_eq!(kept(&terms), [false, false, true]);
    assert_eq!(
        kept(&["ebra", "uokka", "celot", "emur"]),
        [false, false, false, true]
    );
}

#[tokio::test]
async fn a_word_that_follows_an_emoji_is_found() {
    let runtime = answering(&Memory::new()).await;
    runtime
        .thread("t")
        .ask("⚠\u{fe0f}Urgent refund")
        .await
        .unwrap();

    let found = found(&runtime.threads(), &Search::default().text("urgent")).await;

    assert_eq!(found.len(), 1);
}
