//! The trials that an unfinished eval has paid for, one JSON line each.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::report::Trial;
use crate::Error;
use crate::util::lock;

/// Tells a checkpoint from a file that was named by mistake, and must not be changed.
const HEADER: &str = "greenroom eval checkpoint 1";

#[derive(Serialize, Deserialize)]
struct Line<T> {
    key: String,
    trial: T,
}

/// Locks its file for as long as it lives.
pub(super) struct Checkpoint {
    path: PathBuf,
    file: Mutex<File>,
    finished: Mutex<HashMap<String, Trial>>,
}

impl Checkpoint {
    pub(super) fn open(path: &Path, starts_over: bool) -> Result<Self, Error> {
        Self::read(path, starts_over).map_err(|error| failure(path, &error))
    }

    fn read(path: &Path, starts_over: bool) -> io::Result<Self> {
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }
        let mut options = OpenOptions::new();
        options.read(true).append(true).create(true);
        // It holds conversations, as a store does.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.open(path)?;
        file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("the same eval is running already"),
            TryLockError::Error(error) => error,
        })?;

        let mut lines = BufReader::new(&file).split(b'\n');
        let header = lines.next().transpose()?;
        if header.as_ref().is_some_and(|it| it != HEADER.as_bytes()) {
            return Err(io::Error::other("the file holds something else"));
        }
        if starts_over && header.is_some() {
            file.set_len(HEADER.len() as u64)?;
        }
        let mut finished = HashMap::new();
        for line in lines.take_while(|_| !starts_over) {
            // A kill may have cut a line off. Its trial is made again.
            if let Ok(Line { key, trial }) = serde_json::from_slice(&line?) {
                finished.insert(key, trial);
            }
        }
        // The line break also ends a line that was cut off.
        let opening = if header.is_none() { HEADER } else { "" };
        file.write_all(format!("{opening}\n").as_bytes())?;
        Ok(Self {
            path: path.into(),
            file: Mutex::new(file),
            finished: Mutex::new(finished),
        })
    }

    pub(super) fn take(&self, key: &str) -> Option<Trial> {
        lock(&self.finished).remove(key)
    }

    pub(super) fn add(&self, key: String, trial: &Trial) -> Result<(), Error> {
        let write = || {
            let mut line = serde_json::to_vec(&Line { key, trial })?;
            line.push(b'\n');
            lock(&self.file).write_all(&line)
        };
        write().map_err(|error| failure(&self.path, &error))
    }

    pub(super) fn remove(&self) -> Result<(), Error> {
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(failure(&self.path, &error)),
            _ => Ok(()),
        }
    }
}

fn failure(path: &Path, error: &io::Error) -> Error {
    let path = path.display();
    Error::Config(format!(
        "cannot keep the eval's progress in {path}: {error}"
    ))
}
