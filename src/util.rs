//! Small helpers that every layer needs.

use std::any::Any;
use std::borrow::Cow;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use regex::Regex;

/// Stands in for a time limit that is too long to add to an `Instant`.
pub(crate) const LONGEST_LIMIT: Duration = Duration::from_hours(24 * 365);

/// Locks `mutex`. A panic elsewhere is a supervised event here, so it must not poison the
/// survivors.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn panic_text(panic: Box<dyn Any + Send>) -> String {
    match panic.downcast::<String>() {
        Ok(text) => *text,
        Err(panic) => panic
            .downcast_ref::<&str>()
            .unwrap_or(&"a panic without a message")
            .to_string(),
    }
}

/// At most `bytes` of `text`, with an ellipsis if that is not all of it.
pub(crate) fn excerpt(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        text.to_owned()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(bytes)])
    }
}

/// `names` as a phrase for an error message, short however many there are.
pub(crate) fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 64;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(SHOWN).collect();
    match (shown.is_empty(), names.count()) {
        (true, _) => "none".to_owned(),
        (false, 0) => shown.join(", "),
        (false, more) => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A hint for someone who wrote `wrong`: the valid name that they may have meant, or else all of
/// them.
pub(crate) fn suggest<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let valid: indexmap::IndexSet<_> = valid.into_iter().collect();
    match nearest(wrong, valid.iter().copied()) {
        Some(nearest) => format!("the nearest valid name is `{nearest}`"),
        None if valid.is_empty() => "none is defined".to_owned(),
        None => format!("the valid names are: {}", list(valid)),
    }
}

/// The valid name that someone who wrote `wrong` may have meant.
pub(crate) fn nearest<'a>(wrong: &str, valid: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = excerpt(wrong, 128).to_lowercase();
    let near = valid.filter_map(|name| {
        let distance = distance_if_near(&wrong, &excerpt(name, 128).to_lowercase())?;
        Some((distance, name))
    });
    let (_, name) = near.min_by_key(|(distance, _)| *distance)?;
    Some(name)
}

/// The edit distance, if `wrong` could be `name` mistyped, shortened, lengthened or without its
/// other words.
fn distance_if_near(wrong: &str, name: &str) -> Option<usize> {
    let distance = strsim::damerau_levenshtein(wrong, name);
    let longer = wrong.chars().count().max(name.chars().count());
    let is_mistyped = distance * 3 <= longer;
    let has_other_ending =
        (name.starts_with(wrong) || wrong.starts_with(name)) && distance * 2 <= longer;
    let lacks_prefix = name
        .strip_suffix(wrong)
        .is_some_and(|prefix| prefix.ends_with('_'));
    (is_mistyped || has_other_ending || lacks_prefix).then_some(distance)
}

/// An error and its sources on one line, each said once.
pub(crate) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in error_chain(error).skip(1).take(16) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// An error, its source, the source of that, and so on.
pub(crate) fn error_chain<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(crate) fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// An id that sorts by the time it was made.
pub(crate) fn new_id() -> String {
    uuid::Uuid::now_v7().simple().to_string()
}

/// The SHA-256 of `bytes`, in hexadecimal.
pub(crate) fn digest(bytes: &[u8]) -> String {
    use sha2::Digest;
    hexadecimal(&sha2::Sha256::digest(bytes))
}

/// An id of 32 hexadecimal digits that is the same for every equal `identity`.
pub(crate) fn derived_id(identity: &serde_json::Value) -> String {
    format!("{:.32}", digest(identity.to_string().as_bytes()))
}

/// The base64 in a `data:` URL.
pub(crate) fn base64_in_url(url: &str) -> Option<&str> {
    let (_, base64) = url.strip_prefix("data:")?.split_once(";base64,")?;
    Some(base64)
}

pub(crate) fn hexadecimal(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

/// For user code that must not take an actor down, and a reply that was paid for with it.
pub(crate) fn guarded<T>(user_code: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    let caught = std::panic::catch_unwind(std::panic::AssertUnwindSafe(user_code));
    caught.unwrap_or_else(|panic| Err(format!("a panic: {}", panic_text(panic))))
}

/// RFC 3339, in UTC and to the second. A file can claim any date, so those before 1970 and after
/// 9999 are clamped.
pub(crate) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(writable(time)).to_string()
}

/// Like [`timestamp`], to the millisecond.
#[cfg(feature = "server")]
pub(crate) fn precise_timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(writable(time)).to_string()
}

fn writable(time: SystemTime) -> SystemTime {
    let last = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    time.clamp(SystemTime::UNIX_EPOCH, last)
}

/// Today in the machine's time zone, as in `Thursday, 2026-12-31`.
///
/// Models often get a date's weekday wrong, so it is given. The time is not: it would make every
/// request miss the provider's cache.
pub(crate) fn today() -> String {
    let now = jiff::ZonedDateTime::now();
    now.strftime("%A, %Y-%m-%d").to_string()
}

/// `text` with the same mark in place of each date that [`today`] could have written.
pub(crate) fn without_dates(text: &str) -> Cow<'_, str> {
    static DATE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("(Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day, [0-9]{4}-[0-9]{2}-[0-9]{2}")
            .expect("the pattern is valid")
    });
    DATE.replace_all(text, "{{date}}")
}

/// Without the spaces at the ends of its lines, which editors do not show.
#[cfg(feature = "files")]
pub(crate) fn trim_lines(text: &str) -> String {
    text.lines()
        .map(str::trim_end)
        .collect::<Vec<_>>()
        .join("\n")
}

/// Since the Unix epoch.
pub(crate) fn now_in_milliseconds() -> u64 {
    milliseconds_of(SystemTime::now())
}

/// Since the Unix epoch. An earlier time gives 0.
pub(crate) fn milliseconds_of(time: SystemTime) -> u64 {
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH);
    milliseconds(since_epoch.unwrap_or_default())
}

/// The time that many milliseconds after the Unix epoch.
pub(crate) fn time_of(milliseconds: u64) -> SystemTime {
    let since_epoch = Duration::from_millis(milliseconds);
    SystemTime::UNIX_EPOCH
        .checked_add(since_epoch)
        .unwrap_or(SystemTime::UNIX_EPOCH)
}

/// For serde, which passes a reference.
pub(crate) fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// The trace that a W3C `traceparent` belongs to.
pub(crate) fn trace_id(traceparent: &str) -> Option<String> {
    traceparent.split('-').nth(1).map(str::to_owned)
}

/// About how many values `json` holds, without building them: each follows a comma or an opening
/// bracket.
pub(crate) fn count_json_values(json: &[u8]) -> usize {
    let mut bytes = json.iter();
    let mut is_in_string = false;
    let mut count = 0;
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => {
                bytes.next();
            }
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}
