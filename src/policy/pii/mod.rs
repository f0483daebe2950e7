//! Keeps personal data away from models, the store and events.

mod detect;
mod email;
mod key;
mod mask;
mod normalize;
mod numbers;
mod pattern;
mod stream;

use std::sync::Arc;

use detect::{Detector, STAND_INS};
use key::Key;
use mask::Mask;
use normalize::Normalized;
use pattern::Pattern;

use crate::middleware::{Boundary, Halt, Middleware, Screen, TextFilter};
use crate::{Context, Error};

/// Middleware that finds personal data in text, at every [`Boundary`] unless told otherwise.
///
/// A tool gets the real value of a placeholder. A call that would give it any other stand-in is
/// refused, unless the tool [keeps them](crate::Tool::keeps_placeholders).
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
    reply: Option<String>,
}

#[derive(Debug, Clone)]
struct Rule {
    name: String,
    detector: Detector,
    action: Action,
    /// `None` unless the action is [`Action::Mask`].
    mask: Option<Mask>,
}

impl Rule {
    fn redaction(&self) -> String {
        format!("[REDACTED_{}]", self.name.to_uppercase())
    }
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
    /// Hides all but a hint: `a***@example.com`, `**** **** **** 1111`. A value of fewer than five
    /// letters and digits is redacted.
    Mask,
    /// Writes `[email_kcpaomfehblg]`, which is the same for the same value and key. It needs a key.
    Hash,
    /// Stops the turn, or withholds a tool's result. What a model would be sent from older history
    /// is redacted.
    Block,
    /// Writes `<email_kcpaomfehblg>`, and keeps the value encrypted in the thread's vault. Tools
    /// and approvers get it back. It needs a key.
    Placeholder,
}

impl Pii {
    /// One without a key, which can redact, mask and block.
    pub fn new() -> Self {
        Self::default()
    }

    /// One that can also hash and use placeholders. The key is a random secret of at least 16
    /// bytes, and is never stored. With another key, old placeholders cannot be turned back.
    pub fn with_key(key: impl AsRef<[u8]>) -> Result<Self, Error> {
        Ok(Self {
            key: Some(Key::new(key.as_ref()).map_err(Error::Config)?),
            ..Self::default()
        })
    }

    /// Adds a kind of data. Fails if `action` needs a key and there is none.
    pub fn find(self, kind: Kind, action: Action) -> Result<Self, Error> {
        self.with_rule(kind.name(), Detector::of(kind), action)
    }

    /// What the user reads when a message or a reply is [blocked](Action::Block). Default: an
    /// English sentence that names the kind of data.
    #[must_use]
    pub fn reply(self, text: impl Into<String>) -> Self {
        Self {
            reply: Some(text.into()),
            ..self
        }
    }

    /// Adds a pattern in the syntax of the `regex` crate, which never backtracks. `name` is up to
    /// 32 ASCII letters, digits and underscores.
    pub fn pattern(self, name: &str, pattern: &str, action: Action) -> Result<Self, Error> {
        if !(1..=32).contains(&name.len())
            || !name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        {
            return Err(Error::Config(
                "a pattern's name must be 1 to 32 ASCII letters, digits and underscores".into(),
            ));
        }
        self.with_rule(name, Pattern::new(pattern).map(Detector::Custom), action)
    }

    /// Lets data cross `boundary` as it is. Except for [`Requests`](Boundary::Requests), it is then
    /// stored.
    #[must_use]
    pub fn except(mut self, boundary: Boundary) -> Self {
        self.except.push(boundary);
        self
    }

    fn with_rule(
        mut self,
        name: &str,
        detector: Result<Detector, String>,
        action: Action,
    ) -> Result<Self, Error> {
        if matches!(action, Action::Hash | Action::Placeholder) && self.key.is_none() {
            return Err(Error::Config(format!(
                "a hash or a placeholder for `{name}` needs a key; use `Pii::with_key`"
            )));
        }
        let wrong = |fault| Error::Config(format!("the pattern `{name}` is wrong: {fault}"));
        let detector = detector.map_err(wrong)?;
        let mask = (action == Action::Mask)
            .then(|| detector.mask())
            .transpose()
            .map_err(wrong)?;
        Arc::make_mut(&mut self.rules).push(Rule {
            name: name.to_lowercase(),
            detector,
            action,
            mask,
        });
        Ok(self)
    }

    /// `text` with what each rule makes of its finds, and the first rule that blocks, if any found
    /// something.
    fn clean(&self, cx: &Context, text: &str) -> (Option<String>, Option<&Rule>) {
        let finds = detect::find_all(&self.rules, text);
        let blocker = finds
            .iter()
            .map(|find| find.rule)
            .find(|rule| rule.action == Action::Block);
        let mut finds = finds.into_iter().peekable();
        let mut cleaned = String::new();
        let mut copied = 0;
        while let Some(find) = finds.next() {
            // Finds that overlap get one stand-in, and a placeholder must bring all of them back.
            let mut end = find.range.end;
            while let Some(overlapping) = finds.next_if(|next| next.range.start < end) {
                end = end.max(overlapping.range.end);
            }
            cleaned.push_str(&text[copied..find.range.start]);
            cleaned.push_str(&self.stand_in(
                cx,
                find.rule,
                &find.value,
                &text[find.range.start..end],
            ));
            copied = end;
        }
        ((copied > 0).then(|| cleaned + &text[copied..]), blocker)
    }

    /// A mask and a hash are of the normalized `value`. A placeholder keeps what was `written`,
    /// byte for byte.
    fn stand_in(&self, cx: &Context, rule: &Rule, value: &str, written: &str) -> String {
        let name = &rule.name;
        let stand_in = match (rule.action, &self.key) {
            (Action::Hash, Some(key)) => Some(format!("[{name}_{}]", key.tag(value))),
            (Action::Placeholder, Some(key)) => {
                let placeholder = format!("<{name}_{}>", key.tag(written));
                let is_kept = key
                    .seal(&placeholder, written)
                    .is_some_and(|sealed| cx.add_to_vault(&placeholder, sealed));
                is_kept.then_some(placeholder)
            }
            _ => rule.mask.as_ref().and_then(|mask| mask.apply(value)),
        };
        stand_in.unwrap_or_else(|| rule.redaction())
    }

    /// Whether `text` is a name and a tag in brackets, as a rule with this action writes them.
    fn is_tagged(&self, text: &str, action: Action) -> bool {
        let brackets = if action == Action::Hash {
            ['[', ']']
        } else {
            ['<', '>']
        };
        let Some((name, tag)) = text.trim_matches(brackets).rsplit_once('_') else {
            return false;
        };
        let has_rule = self
            .rules
            .iter()
            .any(|rule| rule.action == action && rule.name == name);
        has_rule
            && tag.bytes().all(|byte| byte.is_ascii_lowercase())
            && tag.len().abs_diff(key::TAG_LETTERS) <= 1
    }

    fn stand_in_as_written(&self, text: &str) -> Option<String> {
        for rule in self.rules.iter() {
            // Every action falls back on redaction, and a model may drop or escape the brackets.
            let redaction = rule.redaction();
            if text.contains(redaction.trim_matches(['[', ']'])) {
                return Some(redaction);
            }
            if let Some(masked) = rule.mask.as_ref().and_then(|mask| mask.find(text)) {
                return Some(masked.to_owned());
            }
        }
        let mut tagged = STAND_INS.matches(text).map(|found| &text[found]);
        tagged
            .find(|found| self.is_tagged(found, Action::Hash) || self.is_placeholder(found))
            .map(str::to_owned)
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

impl Pii {
    fn block_text(&self, boundary: Boundary, kind: &str) -> String {
        let what = match (boundary, &self.reply) {
            // A model reads this one, and must know that the call had its effect.
            (Boundary::Results, _) => "The call was made, but its result is withheld",
            (_, Some(reply)) => return reply.clone(),
            (Boundary::Prompts, None) => "The message was not taken",
            (_, None) => "The reply was withheld",
        };
        format!("{what}, because it holds personal data ({kind}).")
    }
}

impl Screen for Pii {
    fn conceal(
        &self,
        cx: &Context,
        boundary: Boundary,
        text: &str,
    ) -> Result<Option<String>, Halt> {
        if self.except.contains(&boundary) {
            return Ok(None);
        }
        match self.clean(cx, text) {
            // A block on what is in the history already would leave the thread unusable.
            (_, Some(Rule { name, .. })) if boundary != Boundary::Requests => {
                Err(Halt::stop("pii", self.block_text(boundary, name)))
            }
            (cleaned, _) => Ok(cleaned),
        }
    }

    fn unseal(&self, placeholder: &str, sealed: &str) -> Option<String> {
        self.key.as_ref()?.unseal(placeholder, sealed)
    }

    fn is_placeholder(&self, text: &str) -> bool {
        self.is_tagged(text, Action::Placeholder)
    }

    fn find_stand_in(&self, text: &str) -> Option<String> {
        // A model escapes a stand-in that it writes into HTML or a URL.
        self.stand_in_as_written(text)
            .or_else(|| self.stand_in_as_written(&Normalized::new(text).text))
    }
}

impl Middleware for Pii {
    fn text_filter(&self, cx: &Context) -> Option<Box<dyn TextFilter>> {
        let pii = self.clone();
        let cx = cx.clone();
        let clean = move |text: String| pii.clean(&cx, &text).0.unwrap_or(text);
        let filter = stream::Filter::new(self.rules.clone(), clean);
        (!self.except.contains(&Boundary::Replies)).then(|| Box::new(filter) as _)
    }

    fn screen(&self) -> Option<&dyn Screen> {
        Some(self)
    }
}
