//! The program on the real embedded model.

use crate::project::*;

#[tokio::test]
#[ignore = "downloads 3.4 GB from the Hugging Face hub"]
async fn the_readmes_command_fans_out_and_merges_on_the_embedded_model() {
    let mut project = Project::new(EXPERTS, "");
    let needed = [
        "HOME",
        "XDG_CACHE_HOME",
        "GREENROOM_CACHE",
        "HF_ENDPOINT",
        "HTTPS_PROXY",
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
    ];
    project.env = needed
        .into_iter()
        .filter_map(|name| Some((name, std::env::var(name).ok()?)))
        .collect();

    let ran = project
        .run(&[
            "run",
            "team.toml",
            "Compare error handling in Python, Rust and Go",
        ])
        .await;

    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.noted("model calls: 5,");
    for language in ["Python", "Rust", "Go"] {
        ran.noted(&format!("lead/{}: answered", language.to_lowercase()));
        assert!(ran.out.contains(language), "{ran:?}");
    }
}
