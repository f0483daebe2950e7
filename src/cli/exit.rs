//! The exit codes, which scripts depend on.

use greenroom::{Error, Status, StoreError};

use super::terminal;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Exit {
    Success = 0,
    Failed = 1,
    Usage = 2,
    Waiting = 3,
    Stopped = 4,
    BelowMinPass = 5,
    Cancelled = 130,
}

impl From<&Status> for Exit {
    fn from(status: &Status) -> Self {
        match status {
            Status::Answered => Self::Success,
            Status::Waiting => Self::Waiting,
            Status::Stopped { .. } => Self::Stopped,
            Status::Cancelled => Self::Cancelled,
            Status::Failed {
                error:
                    Error::Config(_)
                    | Error::Input(_)
                    | Error::NotFound(_)
                    | Error::Conflict(_)
                    | Error::Forbidden(_),
            } => Self::Usage,
            _ => Self::Failed,
        }
    }
}

/// Why the program could not do its job.
#[derive(Debug)]
pub(super) struct Failure {
    exit: Exit,
    message: String,
}

impl Failure {
    pub(super) fn new(exit: Exit, message: impl ToString) -> Self {
        Self {
            exit,
            message: message.to_string(),
        }
    }

    pub(super) fn usage(message: impl ToString) -> Self {
        Self::new(Exit::Usage, message)
    }

    pub(super) fn failed(message: impl ToString) -> Self {
        Self::new(Exit::Failed, message)
    }

    pub(super) fn interrupted() -> Self {
        Self::new(Exit::Cancelled, "interrupted")
    }

    pub(super) fn report(self) -> Exit {
        terminal::error(&self.message);
        self.exit
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            message: error.to_string(),
            exit: Exit::from(&Status::Failed { error }),
        }
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::failed(error)
    }
}
