//! Fetches a model's files from the Hugging Face hub, going on where an earlier try stopped.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use hf_hub::{HFClient, HFRepository, RepoTypeModel};
use tokio::fs::{self, OpenOptions};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::files::is_plain_name;
use super::{BoxError, Loading, Report};

const TIMEOUT: Duration = Duration::from_mins(1);
const TRIES_WITHOUT_PROGRESS: u32 = 3;

/// Gives the folder under `downloads` that holds the files.
pub(super) async fn repository(
    hub: &HFClient,
    owner: &str,
    name: &str,
    downloads: &Path,
    report: &Report,
) -> Result<PathBuf, BoxError> {
    let repository = hub.model(owner, name);
    let info = with_timeout(repository.info().send()).await??;
    // Pinned, so that the two halves of a resumed file cannot come from different uploads.
    let revision = info
        .sha
        .filter(|sha| is_plain_name(sha))
        .ok_or("the hub names no revision of it")?;
    let files = info
        .siblings
        .into_iter()
        .flatten()
        .map(|sibling| sibling.rfilename);
    let weights: Vec<_> = files
        .filter(|file| {
            is_plain_name(file) && file.starts_with("model") && file.ends_with(".safetensors")
        })
        .collect();
    if weights.is_empty() {
        return Err("the repository has no model.safetensors".into());
    }
    let folder = downloads.join(&revision);
    fs::create_dir_all(&folder).await?;
    for file in ["config.json", "tokenizer.json"]
        .into_iter()
        .chain(weights.iter().map(String::as_str))
    {
        let download = Download {
            repository: &repository,
            revision: &revision,
            file,
            report,
        };
        download.complete(&folder).await.map_err(|error| {
            format!(
                "the download of {file} failed: {}",
                crate::util::causes(&*error)
            )
        })?;
    }
    Ok(folder)
}

struct Download<'a> {
    repository: &'a HFRepository<RepoTypeModel>,
    revision: &'a str,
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
        let open = |range| {
            let request = self
                .repository
                .download_file_stream()
                .filename(self.file)
                .revision(self.revision);
            with_timeout(request.maybe_range(range).send())
        };
        let (total, mut chunks) = open(None).await??;
        let mut done = length(part).await;
        match total {
            Some(total) if done == total && done > 0 => return Ok(()),
            Some(total) if (1..total).contains(&done) => {
                let (rest, rest_chunks) = open(Some(done..total)).await??;
                chunks = rest_chunks;
                // A server that ignores the range sends it all again.
                done = if rest == Some(total - done) { done } else { 0 };
            }
            _ => done = 0,
        }
        let mut file = OpenOptions::new()
            .create(true)
            .write(true)
            .append(done > 0)
            .truncate(done == 0)
            .open(part)
            .await?;
        while let Some(chunk) = with_timeout(chunks.next()).await? {
            let chunk = chunk?;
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

async fn with_timeout<T>(work: impl Future<Output = T>) -> Result<T, BoxError> {
    timeout(TIMEOUT, work)
        .await
        .map_err(|_| format!("the hub sent nothing for {TIMEOUT:?}").into())
}
