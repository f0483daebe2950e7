use std::path::Path;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use futures::StreamExt;
use serde_json::json;

use super::{request, write_tiny_model};
use crate::Model;
use crate::model::Progress;
use crate::model::local::hub::Hub;
use crate::model::local::{BoxError, Local, Report, download, files};

#[tokio::test]
async fn a_folder_is_quantized_once_and_its_gguf_file_works_alone() {
    let folder = tempfile::tempdir().unwrap();
    let cache = tempfile::tempdir().unwrap();
    write_tiny_model(folder.path());
    let run = async |source: &Path| {
        let model = Local::new(source.to_str().unwrap()).cache(cache.path());
        let stages = Arc::new(Mutex::new(Vec::new()));
        let seen = stages.clone();
        model
            .load(move |stage| seen.lock().unwrap().push(stage))
            .await
            .unwrap();
        let quantized = stages.lock().unwrap().len() > 1;
        (
            quantized,
            model
                .reply(&request("hi"), &Progress::default())
                .await
                .unwrap(),
        )
    };

    let (quantized, reply) = run(folder.path()).await;

    assert!(quantized);
    assert_eq!(run(folder.path()).await, (false, reply.clone()));
    let cached = std::fs::read_dir(cache.path().join("models"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    assert_eq!(run(&cached.join(files::CONVERTED)).await, (false, reply));
}

#[tokio::test]
async fn what_cannot_be_loaded_names_the_cause_and_the_alternatives() {
    let folder = tempfile::tempdir().unwrap();
    write_tiny_model(folder.path());
    std::fs::write(folder.path().join("model.safetensors"), [0xff; 64]).unwrap();
    for (source, cause) in [
        (folder.path().to_owned(), "model.safetensors is damaged"),
        (folder.path().join("config.json"), "unknown magic"),
        (
            folder.path().join("missing"),
            "no file, no folder and no repository",
        ),
    ] {
        let error = Local::new(source.to_str().unwrap())
            .cache(folder.path())
            .load(drop)
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(cause)
                && error.contains("OPENAI_API_KEY")
                && error.contains("ollama:NAME"),
            "{error}"
        );
    }
}

async fn serve(
    answer: impl Fn(&str, &HeaderMap) -> Response + Clone + Send + Sync + 'static,
) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let handler = move |uri: Uri, headers: HeaderMap| async move { answer(uri.path(), &headers) };
    tokio::spawn(async { axum::serve(listener, Router::new().fallback(handler)).await });
    address
}

/// A hub with one repository, which wants a token, and whose weights are at another address.
async fn hub(weights: String, token: &str) -> Hub {
    let address = serve(move |path, headers| match path {
        _ if headers["authorization"] != "Bearer secret" => {
            StatusCode::UNAUTHORIZED.into_response()
        }
        "/api/models/a/b" => {
            let listing = json!({"sha": "abc", "siblings": [{"rfilename": "model.safetensors"}]});
            axum::Json(listing).into_response()
        }
        "/a/b/resolve/abc/model.safetensors" => Redirect::temporary(&weights).into_response(),
        _ => "{}".into_response(),
    });
    Hub::new(address.await.parse().unwrap(), Some(token.into())).unwrap()
}

/// Downloads the weights, of which an earlier try has left `begun`.
async fn fetch(hub: &Hub, begun: &[u8]) -> Result<Vec<u8>, BoxError> {
    let downloads = tempfile::tempdir().unwrap();
    std::fs::create_dir(downloads.path().join("abc")).unwrap();
    std::fs::write(downloads.path().join("abc/model.safetensors.part"), begun).unwrap();
    let report: Report = Arc::new(drop);
    let folder = download::repository(hub, "a/b", downloads.path(), &report).await?;
    Ok(std::fs::read(folder.join("model.safetensors")).unwrap())
}

#[tokio::test]
async fn a_broken_download_goes_on_where_it_stopped_and_the_token_stays_with_the_hub() {
    let weights: Vec<u8> = (0..=255).cycle().take(3000).collect();
    let served = weights.clone();
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    // It redirects once more, breaks a whole file off, and sends at most 1,000 bytes of a range.
    let storage = serve(move |path, headers| {
        if path != "/moved" {
            return Redirect::temporary("/moved").into_response();
        }
        let range = headers.get("range").map(|range| range.to_str().unwrap());
        let offset = range.map_or(0, |range| range[6..range.len() - 1].parse().unwrap());
        seen.lock()
            .unwrap()
            .push((offset, headers.contains_key("authorization")));
        let end = offset + 1000;
        let part = served[offset..end].to_vec();
        if range.is_some() {
            let range = [("content-range", format!("bytes {offset}-{}/3000", end - 1))];
            return (StatusCode::PARTIAL_CONTENT, range, part).into_response();
        }
        let cut = futures::stream::once(tokio::task::yield_now())
            .map(|()| Err(std::io::Error::other("cut")));
        let body = Body::from_stream(futures::stream::iter([Ok(part)]).chain(cut));
        ([("content-length", "3000")], body).into_response()
    });

    let fetched = fetch(&hub(storage.await, "secret").await, b"").await;

    assert_eq!(fetched.unwrap(), weights);
    assert_eq!(
        *requests.lock().unwrap(),
        [(0, false), (1000, false), (2000, false)]
    );
}

#[tokio::test]
async fn a_download_starts_over_if_its_range_is_ignored_or_refused() {
    for status in [StatusCode::OK, StatusCode::RANGE_NOT_SATISFIABLE] {
        let storage = serve(move |_, headers| match headers.get("range") {
            Some(_) => (status, "weights").into_response(),
            None => "weights".into_response(),
        });

        let fetched = fetch(&hub(storage.await, "secret").await, b"wei").await;

        assert_eq!(fetched.unwrap(), b"weights");
    }
}

#[tokio::test]
async fn a_refusal_of_the_hub_names_the_token() {
    let error = fetch(&hub(String::new(), "wrong").await, b"")
        .await
        .unwrap_err();

    assert_eq!(
        error.to_string(),
        "the hub answered 401 Unauthorized; check the name, and set HF_TOKEN if the repository is \
         private or gated"
    );
}

#[tokio::test]
async fn a_download_that_was_complete_is_not_repeated() {
    let storage = serve(|_, _| {
        let range = [("content-range", "bytes */7")];
        (StatusCode::RANGE_NOT_SATISFIABLE, range).into_response()
    });

    let fetched = fetch(&hub(storage.await, "secret").await, b"weights").await;

    assert_eq!(fetched.unwrap(), b"weights");
}
