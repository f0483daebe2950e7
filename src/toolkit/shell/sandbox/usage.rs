//! Watches how many processes a Linux sandbox has, and how much memory they use.
//!
//! The kernel's own limits do not serve: that on processes does not hold for root, those on memory
//! are for one process each, and few users may make a cgroup.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(50);
const THREADS_PER_PROCESS: usize = 8;

#[derive(Debug, Clone, Copy)]
pub(super) struct Quota {
    pub(super) processes: usize,
    pub(super) memory_bytes: u64,
}

impl Default for Quota {
    fn default() -> Self {
        Self {
            processes: 512,
            memory_bytes: 8 << 30,
        }
    }
}

impl Quota {
    pub(super) fn threads(self) -> usize {
        self.processes.saturating_mul(THREADS_PER_PROCESS)
    }

    /// Returns, with the reason, once the sandbox whose first process is `init` uses too much.
    pub(super) async fn exceeded(self, init: u32) -> String {
        let proc = PathBuf::from(format!("/proc/{init}/root/proc"));
        loop {
            tokio::time::sleep(INTERVAL).await;
            let proc = proc.clone();
            if let Ok(Some(excess)) = tokio::task::spawn_blocking(move || self.excess(&proc)).await
            {
                return format!("It {excess}, and was ended.");
            }
        }
    }

    fn excess(self, proc: &Path) -> Option<String> {
        let entries = fs::read_dir(proc).ok()?.flatten();
        let is_process = |entry: &fs::DirEntry| {
            let name = entry.file_name();
            // The first two are the sandbox's own.
            name.to_string_lossy().parse().is_ok_and(|id: u32| id > 2)
        };
        let processes = entries.filter(is_process);
        let processes = Vec::from_iter(processes.take(self.processes.saturating_add(1)));
        if processes.len() > self.processes {
            return Some(format!("had more than {} processes", self.processes));
        }
        let mut threads = 0;
        let mut kibibytes = 0;
        for process in processes {
            let status = fs::read(process.path().join("status")).unwrap_or_default();
            let status = String::from_utf8_lossy(&status);
            threads += number(&status, "Threads:");
            for field in ["RssAnon:", "RssShmem:", "VmSwap:"] {
                kibibytes += number(&status, field);
            }
        }
        if threads > self.threads() as u64 {
            Some(format!("had more than {} threads", self.threads()))
        } else if kibibytes > self.memory_bytes / 1024 {
            let limit = self.memory_bytes;
            Some(format!("used more than {limit} bytes of memory"))
        } else {
            None
        }
    }
}

/// The number in a field of a process's `status`, or 0.
fn number(status: &str, field: &str) -> u64 {
    let value = status.lines().find_map(|line| line.strip_prefix(field));
    let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
    number.unwrap_or(0)
}
