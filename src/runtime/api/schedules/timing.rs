//! The due times of a cron line in a time zone. All times are milliseconds since the Unix epoch.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::{self, TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Serialize};

use crate::util::{excerpt, nearest};

/// Bounds the search for a time that never comes.
const YEARS: &str = "1970-2200";
/// A line must match some time after this one, 2030-01-01, when today's rules for daylight saving
/// hold.
const PROBE: u64 = 1_893_456_000_000;

/// A cron line and a zone, as they were written.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TimingSpec {
    pub(super) cron: String,
    pub(super) zone: String,
}

#[derive(Debug)]
pub(super) struct Timing {
    cron: Cron,
    zone: TimeZone,
}

impl Timing {
    pub(super) fn parse(spec: &TimingSpec) -> Result<Self, String> {
        let timing = Self {
            cron: parse_cron(&spec.cron)?,
            zone: find_zone(&spec.zone)?,
        };
        if timing.next_after(PROBE).is_none() {
            return Err(format!(
                "the cron line `{}` matches no time that exists in {}",
                excerpt(&spec.cron, 100),
                spec.zone
            ));
        }
        Ok(timing)
    }

    /// The first due time after `time`.
    pub(super) fn next_after(&self, time: u64) -> Option<u64> {
        let next = self.cron.find_next_occurrence(&self.local(time)?, false);
        milliseconds(&next.ok()?)
    }

    /// The last due time that is later than `after`, and not later than `now`.
    pub(super) fn latest_between(&self, after: u64, now: u64) -> Option<u64> {
        let first = self.next_after(after).filter(|first| *first <= now)?;
        let latest = self.cron.find_previous_occurrence(&self.local(now)?, true);
        let latest = latest.ok().and_then(|latest| milliseconds(&latest));
        Some(latest.unwrap_or(first).clamp(first, now))
    }

    pub(super) fn is_due_at(&self, time: u64) -> bool {
        self.next_after(time.saturating_sub(1)) == Some(time)
    }

    /// Rounds down to the second, as due times have no fraction.
    fn local(&self, time: u64) -> Option<ZonedDateTime> {
        let time = Timestamp::from_second((time / 1000).cast_signed()).ok()?;
        Some(ZonedDateTime::new(time, self.zone.clone()))
    }
}

fn milliseconds(time: &ZonedDateTime) -> Option<u64> {
    time.timestamp().as_millisecond().try_into().ok()
}

fn parse_cron(line: &str) -> Result<Cron, String> {
    let wrong = |fault: &str| {
        let [line, fault] = [line, fault].map(|text| excerpt(text, 200));
        format!("the cron line `{line}` is wrong: {fault}")
    };
    let full = match line.split_whitespace().count() {
        5 => format!("0 {line} {YEARS}"),
        6 => format!("{line} {YEARS}"),
        _ => {
            return Err(wrong(
                "it needs five fields (minute, hour, day, month, weekday), or six with the seconds \
                 first",
            ));
        }
    };
    // By the parser's default, `30 2,14 * * *` would run twice when the clocks go back.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
    let parsed = parser.build().parse(&full);
    parsed.map_err(|fault| wrong(&fault.to_string()))
}

/// The machine's zone files come first, since they are kept up to date. A machine may have none, or
/// only some.
fn find_zone(name: &str) -> Result<TimeZone, String> {
    let bundled = TimeZoneDatabase::bundled();
    match tz::db().get(name).or_else(|_| bundled.get(name)) {
        Ok(zone) if !zone.is_unknown() => Ok(zone),
        _ => {
            let known: Vec<_> = bundled.available().map(|it| it.to_string()).collect();
            let hint = match nearest(name, known.iter().map(String::as_str)) {
                Some(known) => format!("the nearest valid name is `{known}`"),
                None => "write a name such as `Europe/Berlin` or `UTC`".into(),
            };
            let name = excerpt(name, 100);
            Err(format!("there is no time zone `{name}`; {hint}"))
        }
    }
}
