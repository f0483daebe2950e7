//! The console's files, which anyone may fetch.

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;

/// Lets nothing run or load but these files, and no other page frame the console.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src \
                      'self'; img-src 'self'; base-uri 'self'; form-action 'none'; \
                      frame-ancestors 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 7] = [
    (
        "/console/style.css",
        "text/css; charset=utf-8",
        include_str!("style.css"),
    ),
    (
        "/console/icon.svg",
        "image/svg+xml",
        include_str!("icon.svg"),
    ),
    ("/console/main.js", SCRIPT, include_str!("main.js")),
    ("/console/api.js", SCRIPT, include_str!("api.js")),
    ("/console/dom.js", SCRIPT, include_str!("dom.js")),
    ("/console/chat.js", SCRIPT, include_str!("chat.js")),
    ("/console/tree.js", SCRIPT, include_str!("tree.js")),
];

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new().route("/", get(page));
    for (path, kind, text) in FILES {
        router = router.route(path, get(async move || file(kind, text.into())));
    }
    router
}

/// The page's links are relative, so that it works wherever a host or a proxy has mounted it.
async fn page(OriginalUri(uri): OriginalUri) -> impl IntoResponse {
    let last = uri.path().rsplit('/').next().unwrap_or_default();
    let base = if last.is_empty() {
        "./".to_owned()
    } else {
        format!("./{}/", escape_html(last))
    };
    file(
        "text/html; charset=utf-8",
        include_str!("index.html").replace("{{base}}", &base),
    )
}

fn escape_html(text: &str) -> String {
    let escape = |character: char| {
        if character.is_ascii_alphanumeric() {
            character.to_string()
        } else {
            format!("&#{};", u32::from(character))
        }
    };
    text.chars().map(escape).collect()
}

fn file(kind: &'static str, text: String) -> impl IntoResponse {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text)
}
