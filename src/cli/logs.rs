//! Shows the library's warnings, which are all that it says of trouble that a run survives.

use std::fmt::Write;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use super::terminal::{brief, notice};

pub(super) fn show_warnings() {
    // An agent's death and a fallback are events, and are shown as such.
    let ours = Targets::new()
        .with_target("greenroom", Level::WARN)
        .with_target("greenroom::model::fallback", Level::ERROR)
        .with_target("greenroom::runtime::agent", Level::ERROR)
        .with_target("greenroom::runtime::thread::owner", Level::ERROR);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Warnings).with(ours)).ok();
}

struct Warnings;

impl<S: Subscriber> Layer<S> for Warnings {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = String::from("warning:");
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| match field.name() {
            "message" => drop(write!(line, " {value:?}")),
            name => drop(write!(line, "; {name}: {value:?}")),
        });
        notice(&brief(&line, 1000));
    }
}
