//! What this process has used. Linux only.

/// User and system time of all its threads.
pub fn cpu_seconds() -> f64 {
    cpu_time::ProcessTime::now().as_duration().as_secs_f64()
}

/// A size from its status: `VmRSS` is what is resident, and `VmHWM` the most that ever was.
/// `ru_maxrss` would carry the parent's size over `exec`.
pub fn megabytes(field: &str) -> std::io::Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let kilobytes = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
    kilobytes
        .map(|size| size / 1024.0)
        .ok_or_else(|| std::io::Error::other(format!("the status has no {field}")))
}
