//! A place in a thread's events.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::util::excerpt;

/// A place in a thread's events, such as `17.2`. It is written and parsed as text, and is the id of
/// a server-sent event.
///
/// The default is the start. A [position](crate::Event::position) converts to the place after all
/// events of that record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct EventId {
    pub(crate) position: u64,
    pub(crate) part: Part,
}

/// Where an [`EventId`] stands in the record at its position.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Part {
    /// After all its events: `17`.
    #[default]
    Whole,
    /// After the one with this index: `17.2`.
    Index(u32),
    /// After all its events and a transient one, so the reader may have half a reply: `17.t`.
    Transient,
    /// After all its events and a run's outcome: `17.end`.
    End,
}

impl EventId {
    /// The position of the record that it stands in or after.
    pub fn position(self) -> u64 {
        self.position
    }
}

impl From<u64> for EventId {
    fn from(position: u64) -> Self {
        Self {
            position,
            part: Part::Whole,
        }
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let position = self.position;
        match self.part {
            Part::Whole => write!(f, "{position}"),
            Part::Index(index) => write!(f, "{position}.{index}"),
            Part::Transient => write!(f, "{position}.t"),
            Part::End => write!(f, "{position}.end"),
        }
    }
}

impl FromStr for EventId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (position, part) = match text.split_once('.') {
                None => (text, Part::Whole),
                Some((position, "t")) => (position, Part::Transient),
                Some((position, "end")) => (position, Part::End),
                Some((position, index)) => (position, Part::Index(index.parse().ok()?)),
            };
            Some(Self {
                position: position.parse().ok()?,
                part,
            })
        };
        parse().ok_or_else(|| Error::Input(format!("`{}` is no event's id", excerpt(text, 64))))
    }
}
