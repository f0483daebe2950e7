//! Finds the GGUF file for a source, and makes it once if there is none.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::hub::Hub;
use super::{BoxError, Loading, Report, download, quantize};
use crate::util::digest;

/// The name of a converted model in the cache.
pub(super) const CONVERTED: &str = "q4_k.gguf";

pub(super) async fn gguf(
    source: &str,
    cache: Option<PathBuf>,
    report: &Report,
) -> Result<PathBuf, BoxError> {
    let path = Path::new(source);
    if path.is_file() {
        return Ok(path.into());
    }
    let key = if path.is_dir() {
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
            (weights, _) => fingerprint(weights)?,
        }
    } else {
        repository_key(source)
            .ok_or("it is no file, no folder and no repository named OWNER/NAME")?
    };
    let folder = cache
        .map_or_else(default_cache, Ok)?
        .join("models")
        .join(key);
    let file = folder.join(CONVERTED);
    if file.is_file() {
        return Ok(file);
    }
    let lock = lock(&folder, report).await?;
    if file.is_file() {
        return Ok(file);
    }
    let downloads = folder.join("download");
    let weights = if path.is_dir() {
        path.into()
    } else {
        download::repository(&Hub::from_env()?, source, &downloads, report).await?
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
    let key = repository_key(source).ok_or("it is no folder and no repository named OWNER/NAME")?;
    let folder = cache
        .map_or_else(default_cache, Ok)?
        .join("models")
        .join(key);
    let whole = folder.join("published");
    if !whole.is_dir() {
        let _lock = lock(&folder, report).await?;
        if !whole.is_dir() {
            let downloads = folder.join("download");
            let fetched =
                download::repository(&Hub::from_env()?, source, &downloads, report).await?;
            fs::rename(fetched, &whole)?;
        }
    }
    Ok(whole)
}

fn default_cache() -> Result<PathBuf, &'static str> {
    let chosen = std::env::var_os("GREENROOM_CACHE")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from);
    chosen
        .or_else(|| Some(dirs::cache_dir()?.join("greenroom")))
        .ok_or("there is no cache folder; set GREENROOM_CACHE")
}

/// The name of a repository's folder in the cache, if `source` has the form `OWNER/NAME`.
fn repository_key(source: &str) -> Option<String> {
    let (owner, name) = source.split_once('/')?;
    let is_repository = is_plain_name(owner) && is_plain_name(name) && !name.ends_with(".gguf");
    is_repository.then(|| format!("{owner}--{name}"))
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
