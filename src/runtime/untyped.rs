//! Lets the actors handle ids as plain strings, and convert them where they meet the typed core.

use std::ops::Deref;
use std::sync::Arc;

use crate::id::{CallId, InboxId, InvocationId, LogId, RunId, TaskId};

pub(super) type Id = Arc<str>;

pub(super) trait FromText {
    fn from_text(text: &str) -> Self;
}

impl FromText for Id {
    fn from_text(text: &str) -> Self {
        text.into()
    }
}

impl FromText for String {
    fn from_text(text: &str) -> Self {
        text.into()
    }
}

macro_rules! untyped {
    ($($name:ident),+) => {$(
        impl FromText for $name {
            fn from_text(text: &str) -> Self {
                Self::new(text)
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                self.as_str()
            }
        }
    )+};
}

untyped!(CallId, InboxId, InvocationId, LogId, RunId, TaskId);

pub(super) trait Retype {
    fn retype<T: FromText>(&self) -> T;
}

impl Retype for str {
    fn retype<T: FromText>(&self) -> T {
        T::from_text(self)
    }
}

pub(super) fn is_within(id: &str, ancestor: &str) -> bool {
    InvocationId::new(id).is_within(&InvocationId::new(ancestor))
}

pub(super) fn run_of(id: &str) -> &str {
    &id[..InvocationId::new(id).run().len()]
}

pub(super) fn is_owner(id: &str) -> bool {
    InvocationId::new(id).is_owner()
}

pub(super) fn label(task: &str) -> String {
    TaskId::new(task).label()
}
