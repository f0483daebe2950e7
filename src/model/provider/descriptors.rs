//! Tells a shortage of file descriptors, which ends when other calls do, from a failure of the
//! server.

use std::error::Error;
use std::io;

use crate::util::error_chain;

/// `ENFILE` and `EMFILE`, or Winsock's `WSAEMFILE`.
const TOO_MANY_OPEN: &[i32] = if cfg!(windows) { &[10_024] } else { &[23, 24] };

/// About how many files are open at once to look up a name or to read the system's certificates.
const PROBED: usize = 4;

/// Whether `error`, from making a client or a connection, is due to such a shortage.
pub(super) fn is_shortage(error: &(dyn Error + 'static)) -> bool {
    match error_chain(error)
        .filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
        .last()
    {
        Some(code) => TOO_MANY_OPEN.contains(&code),
        // The resolver and the loader of certificates hide the system's error.
        None => are_short(),
    }
}

fn are_short() -> bool {
    let probe: io::Result<Vec<_>> = (0..PROBED / 2).map(|_| io::pipe()).collect();
    probe.is_err_and(|error| {
        error
            .raw_os_error()
            .is_some_and(|code| TOO_MANY_OPEN.contains(&code))
    })
}
