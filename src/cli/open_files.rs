//! The process's limit on open files. Every connection is one, and the usual limit of 1,024 is soon
//! reached.

#[cfg(unix)]
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the soft limit as far as the system allows.
pub(super) fn raise_limit() {
    #[cfg(unix)]
    {
        /// Programs that we start inherit the limit, and some of them go through every possible
        /// descriptor.
        const ENOUGH: u64 = 1 << 20;
        let Rlimit {
            current: Some(current),
            maximum,
        } = getrlimit(Resource::Nofile)
        else {
            return;
        };
        let mut wanted = maximum.unwrap_or(ENOUGH).min(ENOUGH);
        // macOS refuses far less than the hard limit that it reports.
        while wanted > current
            && setrlimit(
                Resource::Nofile,
                Rlimit {
                    current: Some(wanted),
                    maximum,
                },
            )
            .is_err()
        {
            wanted /= 2;
        }
    }
}

pub(super) fn limit() -> usize {
    #[cfg(unix)]
    if let Some(limit) = getrlimit(Resource::Nofile).current {
        return usize::try_from(limit).unwrap_or(usize::MAX);
    }
    usize::MAX
}
