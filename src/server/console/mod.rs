//! Serves the console, whose files anyone may fetch. `main.js` says how it works.

mod files;

use axum::Router;
use axum::extract::OriginalUri;
use axum::http::header;
use axum::response::IntoResponse;
use axum::routing::get;
use files::FILES;

/// Lets nothing run or load but these files and a thread's own images, and no other page frame the
/// console.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src \
                      'self'; img-src 'self' blob:; base-uri 'self'; form-action 'none'; \
                      frame-ancestors 'none'";

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new().route("/", get(page));
    for &(path, text) in FILES {
        let serve = get(async move || file(media_type(path), text));
        router = router.route(&format!("/console/{path}"), serve);
    }
    router
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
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

fn file(kind: &'static str, text: impl IntoResponse) -> impl IntoResponse {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text)
}
