//! Keeps personal data away from models, the store and events.

mod detect;
mod key;
mod stream;

use std::sync::Arc;

use detect::Detector;
use key::Key;

use crate::middleware::{Boundary, Halt, Middleware, Screen, TextFilter};
use crate::{Context, Error};

/// Middleware that finds personal data in text, at every [`Boundary`] unless told otherwise.
///
/// ```
/// use greenroom::policy::{Action, Kind, Pii};
///
/// let pii = Pii::with_key("a secret of at least 16 bytes")?
///     .find(Kind::Email, Action::Placeholder)?
///     .find(Kind::Card, Action::Block)?
///     .pattern("employee", r"EMP-\d{6}", Action::Hash)?;
/// # Ok::<(), greenroom::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Pii {
    rules: Arc<Vec<Rule>>,
    key: Option<Key>,
    except: Vec<Boundary>,
}

#[derive(Debug, Clone)]
struct Rule {
    name: String,
    detector: Detector,
    action: Action,
}

/// The personal data that [`Pii`] knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// E-mail addresses.
    Email,
    /// Phone numbers that begin with `+`, or are grouped in a common national way.
    Phone,
    /// Payment card numbers with a valid check digit.
    Card,
    /// IPv4 and IPv6 addresses.
    Ip,
}

/// What [`Pii`] does with what it finds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Action {
    /// Writes `[REDACTED_EMAIL]`.
    Redact,
    /// Hides all but a hint: `a***@example.com`, `**** **** **** 1111`.
    Mask,
    /// Writes `[email_kcpaomfehblg]`, which is the same for the same value and key. It needs a key.
    Hash,
    /// Stops the turn, or withholds a tool's result. What a model would be sent from older history is redacted.
    Block,
    /// Writes `<email_kcpaomfehblg>`, and keeps the value encrypted in the thread's vault. Tools and approvers get it
    /// back. It needs a key.
    Placeholder,
}

impl Pii {
    /// One without a key, which can redact, mask and block.
    pub fn new() -> Self {
        Self::default()
    }

    /// One that can also hash and use placeholders. The key is a random secret of at least 16 bytes, and is never
    /// stored. With another key, old placeholders cannot be turned back.
    pub fn with_key(key: impl AsRef<[u8]>) -> Result<Self, Error> {
        Ok(Self { key: Some(Key::new(key.as_ref()).map_err(Error::Config)?), ..Self::default() })
    }

    /// Adds a kind of data. Fails if `action` needs a key and there is none.
    pub fn find(self, kind: Kind, action: Action) -> Result<Self, Error> {
        self.with_rule(kind.name(), Detector::of(kind), action)
    }

    /// Adds a pattern in the syntax of the `regex` crate, which never backtracks. `name` is up to 32 ASCII letters, digits
    /// and underscores.
    pub fn pattern(self, name: &str, pattern: &str, action: Action) -> Result<Self, Error> {
        if !(1..=32).contains(&name.len()) || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(Error::Config("a pattern's name must be 1 to 32 ASCII letters, digits and underscores".into()));
        }
        self.with_rule(name, Detector::custom(pattern), action)
    }

    /// Lets data cross `boundary` as it is. Except for [`Requests`](Boundary::Requests), it is then stored.
    #[must_use]
    pub fn except(mut self, boundary: Boundary) -> Self {
        self.except.push(boundary);
        self
    }

    fn with_rule(mut self, name: &str, detector: Result<Detector, String>, action: Action) -> Result<Self, Error> {
        if matches!(action, Action::Hash | Action::Placeholder) && self.key.is_none() {
            return Err(Error::Config(format!(
                "a hash or a placeholder for `{name}` needs a key; use `Pii::with_key`"
            )));
        }
        let detector = detector.map_err(|fault| Error::Config(format!("the pattern `{name}` is wrong: {fault}")))?;
        Arc::make_mut(&mut self.rules).push(Rule { name: name.to_lowercase(), detector, action });
        Ok(self)
    }

    /// `text` with what each rule makes of its finds, and the first rule that blocks, if any found something.
    fn clean(&self, cx: &Context, text: &str) -> (Option<String>, Option<&Rule>) {
        let (mut cleaned, mut copied, mut blocker) = (String::new(), 0, None);
        for (found, rule) in detect::find_all(&self.rules, text) {
            blocker = blocker.or((rule.action == Action::Block).then_some(rule));
            // What an earlier find overlaps is covered by what stands for that.
            if found.start >= copied {
                cleaned.push_str(&text[copied..found.start]);
                cleaned.push_str(&self.stand_in(cx, rule, &text[found.clone()]));
            }
            copied = copied.max(found.end);
        }
        ((copied > 0).then(|| cleaned + &text[copied..]), blocker)
    }

    fn stand_in(&self, cx: &Context, Rule { name, action, .. }: &Rule, value: &str) -> String {
        let stand_in = match (action, &self.key) {
            (Action::Mask, _) => Some(mask(value)),
            (Action::Hash, Some(key)) => Some(format!("[{name}_{}]", key.tag(value))),
            (Action::Placeholder, Some(key)) => Some(format!("<{name}_{}>", key.tag(value)))
                .filter(|placeholder| key.seal(placeholder, value).is_some_and(|sealed| cx.stow(placeholder, sealed))),
            _ => None,
        };
        stand_in.unwrap_or_else(|| format!("[REDACTED_{}]", name.to_uppercase()))
    }
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Email => "email",
            Self::Phone => "phone",
            Self::Card => "card",
            Self::Ip => "ip",
        }
    }
}

/// Leaves an address its first letter and its domain, and anything else at most four characters and a third of all.
fn mask(value: &str) -> String {
    if let Some((name, domain)) = value.rsplit_once('@') {
        return format!("{}***@{domain}", String::from_iter(name.chars().take(1).filter(|_| name.chars().count() > 2)));
    }
    let mut left = value.chars().filter(|c| c.is_alphanumeric()).count();
    let shown = (left / 3).min(4);
    let hide = |c: char| {
        left -= usize::from(c.is_alphanumeric());
        if c.is_alphanumeric() && left >= shown { '*' } else { c }
    };
    value.chars().map(hide).collect()
}

impl Screen for Pii {
    fn conceal(&self, cx: &Context, boundary: Boundary, text: &str) -> Result<Option<String>, Halt> {
        if self.except.contains(&boundary) {
            return Ok(None);
        }
        match self.clean(cx, text) {
            // A block on what is in the history already would leave the thread unusable.
            (_, Some(Rule { name, .. })) if boundary != Boundary::Requests => {
                let what = match boundary {
                    Boundary::Prompts => "The message was not taken",
                    Boundary::Results => "The call was made, but its result is withheld",
                    _ => "The reply was withheld",
                };
                Err(Halt::stop("pii", format!("{what}, because it holds personal data ({name}).")))
            }
            (cleaned, _) => Ok(cleaned),
        }
    }

    fn unseal(&self, placeholder: &str, sealed: &str) -> Option<String> {
        self.key.as_ref()?.unseal(placeholder, sealed)
    }

    fn is_placeholder(&self, text: &str) -> bool {
        let name_and_tag = text.trim_matches(['<', '>']).rsplit_once('_');
        name_and_tag.is_some_and(|(name, tag)| {
            let has_rule = self.rules.iter().any(|rule| rule.action == Action::Placeholder && rule.name == name);
            has_rule && tag.bytes().all(|byte| byte.is_ascii_lowercase()) && tag.len().abs_diff(key::TAG_LETTERS) <= 1
        })
    }
}

impl Middleware for Pii {
    fn text_filter(&self, cx: &Context) -> Option<Box<dyn TextFilter>> {
        let (pii, cx) = (self.clone(), cx.clone());
        let clean = move |text: String| pii.clean(&cx, &text).0.unwrap_or(text);
        let filter = stream::Filter::new(self.rules.clone(), clean);
        (!self.except.contains(&Boundary::Replies)).then(|| Box::new(filter) as _)
    }

    fn screen(&self) -> Option<&dyn Screen> {
        Some(self)
    }
}
