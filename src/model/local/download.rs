//! Fetches a model's files from the Hugging Face hub, going on where an earlier try stopped.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::fs::{self, OpenOptions};
use tokio::io::AsyncWriteExt;

use super::files::is_plain_name;
use super::hub::{FilePart, Hub};
use super::{BoxError, Loading, Report};
use crate::util::causes;

const TRIES_WITHOUT_PROGRESS: u32 = 3;

/// Gives the folder under `downloads` that holds the files of `repository`.
pub(super) async fn repository(
    hub: &Hub,
    repository: &str,
    downloads: &Path,
    report: &Report,
) -> Result<PathBuf, BoxError> {
    let listing = hub.listing(repository).await?;
    // Pinned, so that the two halves of a resumed file cannot come from different uploads.
    let revision = listing.revision;
    if !is_plain_name(&revision) {
        return Err("the hub names no revision of it".into());
    }
    let names = listing.files.iter().map(|file| file.name.as_str());
    let weights: Vec<_> = names.filter(|name| holds_weights(name)).collect();
    if weights.is_empty() {
        return Err("the repository has no model.safetensors".into());
    }
    let folder = downloads.join(&revision);
    fs::create_dir_all(&folder).await?;
    for file in ["config.json", "tokenizer.json"].into_iter().chain(weights) {
        let download = Download {
            hub,
            path: format!("{repository}/resolve/{revision}/{file}"),
            file,
            report,
        };
        if let Err(error) = download.complete(&folder).await {
            return Err(format!("the download of {file} failed: {}", causes(&*error)).into());
        }
    }
    Ok(folder)
}

fn holds_weights(file: &str) -> bool {
    is_plain_name(file) && file.starts_with("model") && file.ends_with(".safetensors")
}

struct Download<'a> {
    hub: &'a Hub,
    path: String,
    file: &'a str,
    report: &'a Report,
}

impl Download<'_> {
    async fn complete(&self, folder: &Path) -> Result<(), BoxError> {
        let whole = folder.join(self.file);
        let part = folder.join(format!("{}.part", self.file));
        let mut most = length(&part).await;
        let mut failures = 0;
        while !fs::try_exists(&whole).await? {
            let Err(error) = self.extend(&part).await else {
                return Ok(fs::rename(part, whole).await?);
            };
            let reached = length(&part).await;
            failures = if reached > most { 0 } else { failures + 1 };
            most = most.max(reached);
            if failures == TRIES_WITHOUT_PROGRESS {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(500) * failures).await;
        }
        Ok(())
    }

    async fn extend(&self, part: &Path) -> Result<(), BoxError> {
        let FilePart {
            response,
            start: mut done,
            total,
        } = self.hub.file(&self.path, length(part).await).await?;
        let Some(mut response) = response else {
            return Ok(());
        };
        let mut file = OpenOptions::new()
            .create(true)
            .write(true)
            .append(done > 0)
            .truncate(done == 0)
            .open(part)
            .await?;
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(reqwest::Error::without_url)?
        {
            file.write_all(&chunk).await?;
            file.flush().await?;
            done += chunk.len() as u64;
            (self.report)(Loading::Downloading {
                done,
                total: total.unwrap_or(done),
            });
        }
        if total.is_some_and(|total| total != done) {
            return Err("it has another length than the hub announced".into());
        }
        Ok(file.sync_all().await?)
    }
}

async fn length(file: &Path) -> u64 {
    fs::metadata(file)
        .await
        .map_or(0, |metadata| metadata.len())
}
