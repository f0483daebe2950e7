//! Finds the GGUF file for a source, and makes it once if there is none.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{BoxError, Loading, Report, download, quantize};
use crate::clear_text::{ALLOW_HTTP, allows_http, require_encryption};
use crate::util::digest;

pub(super) async fn gguf(
    source: &str,
    cache: Option<PathBuf>,
    report: &Report,
) -> Result<PathBuf, BoxError> {
    let path = Path::new(source);
    if path.is_file() {
        return Ok(path.into());
    }
    let (key, repository) = if path.is_dir() {
        match (
            with_extension(path, "safetensors")?.as_slice(),
            with_extension(path, "gguf")?.as_slice(),
        ) {
            ([], [only]) => return Ok(only.clone()),
            ([], _) => {
                return Err(
                    "the folder holds neither safetensors files nor exactly one GGUF file".into(),
                );
            }
            (weights, _) => (fingerprint(weights)?, None),
        }
    } else {
        let (owner, name) = repository(source)
            .ok_or("it is no file, no folder and no repository named OWNER/NAME")?;
        (format!("{owner}--{name}"), Some((owner, name)))
    };
    let folder = cache
        .map_or_else(default_cache, Ok)?
        .join("models")
        .join(key);
    let file = folder.join("q8_0.gguf");
    if file.is_file() {
        return Ok(file);
    }
    let lock = lock(&folder, report).await?;
    if file.is_file() {
        return Ok(file);
    }
    let downloads = folder.join("download");
    let weights = match repository {
        Some((owner, name)) => {
            download::repository(&hub()?, owner, name, &downloads, report).await?
        }
        None => path.into(),
    };
    let report = report.clone();
    let convert = move || {
        // Held here, since this work goes on if the caller gives up.
        let _lock = lock;
        quantize::convert(&weights, &file, &*report)?;
        fs::remove_dir_all(downloads).ok();
        Ok(file)
    };
    tokio::task::spawn_blocking(convert).await?
}

/// The folder of a model that is used as it is published.
pub(super) async fn published(
    source: &str,
    cache: Option<PathBuf>,
    report: &Report,
) -> Result<PathBuf, BoxError> {
    if Path::new(source).is_dir() {
        return Ok(source.into());
    }
    let (owner, name) =
        repository(source).ok_or("it is no folder and no repository named OWNER/NAME")?;
    let folder = cache
        .map_or_else(default_cache, Ok)?
        .join("models")
        .join(format!("{owner}--{name}"));
    let whole = folder.join("published");
    if !whole.is_dir() {
        let _lock = lock(&folder, report).await?;
        if !whole.is_dir() {
            let hub = hub()?;
            fs::rename(
                download::repository(&hub, owner, name, &folder.join("download"), report).await?,
                &whole,
            )?;
        }
    }
    Ok(whole)
}

/// The client sends a token from `HF_TOKEN` or from the user's home folder without being asked.
fn hub() -> Result<hf_hub::HFClient, BoxError> {
    let endpoint = std::env::var("HF_ENDPOINT")
        .ok()
        .and_then(|endpoint| endpoint.parse().ok());
    if let Some(endpoint) = endpoint
        && !allows_http(std::env::var(ALLOW_HTTP).ok())
    {
        require_encryption(&endpoint)?;
    }
    Ok(hf_hub::HFClient::new()?)
}

fn default_cache() -> Result<PathBuf, &'static str> {
    let chosen = std::env::var_os("GREENROOM_CACHE")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from);
    chosen
        .or_else(|| Some(dirs::cache_dir()?.join("greenroom")))
        .ok_or("there is no cache folder; set GREENROOM_CACHE")
}

fn repository(source: &str) -> Option<(&str, &str)> {
    source.split_once('/').filter(|(owner, name)| {
        is_plain_name(owner) && is_plain_name(name) && !name.ends_with(".gguf")
    })
}

/// Whether `name` can stand in a path and a URL without leading anywhere else.
pub(super) fn is_plain_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(is_plain)
}

pub(super) fn with_extension(folder: &Path, extension: &str) -> std::io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    files.sort();
    Ok(files)
}

/// Changes when the weights do, without reading gigabytes.
fn fingerprint(weights: &[PathBuf]) -> std::io::Result<String> {
    let facts = weights.iter().map(|file| {
        Ok((
            file.canonicalize()?,
            file.metadata()?.len(),
            file.metadata()?.modified()?,
        ))
    });
    let facts = facts.collect::<std::io::Result<Vec<_>>>()?;
    Ok(format!(
        "folder-{:.16}",
        digest(format!("{facts:?}").as_bytes())
    ))
}

async fn lock(folder: &Path, report: &Report) -> Result<File, String> {
    let unwritable = |error| format!("cannot write to {}: {error}", folder.display());
    fs::create_dir_all(folder).map_err(unwritable)?;
    let file = File::options()
        .create(true)
        .append(true)
        .open(folder.join("lock"))
        .map_err(unwritable)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(unwritable(error)),
            Err(TryLockError::WouldBlock) => report(Loading::Waiting),
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
