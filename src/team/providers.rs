//! The `[providers.NAME]` and `[models.SPEC]` tables.

use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use super::file::{Name, TeamFile};
use super::key_command;
use super::limits::Seconds;
use super::variables::{expand, names_in};
use crate::Error;
use crate::model::{Catalog, Format, Price, Provider, Quirk, Remote, Sources, Spec};
use crate::source::Source;

/// Stands for an address that holds a variable, in a table that is only checked.
const SOME_URL: &str = "http://localhost";

/// How long the output of a `key_command` is used. A cloud's tool may print a token that it has
/// kept, with little time left.
const KEY_LIFETIME: Duration = Duration::from_mins(5);

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a provider's table")]
pub(super) struct ProviderTable {
    format: Option<Format>,
    url: Option<Name>,
    key: Option<Name>,
    key_command: Option<Vec<Name>>,
    key_seconds: Option<Seconds>,
    headers: IndexMap<String, Name>,
    proxy: Option<Name>,
    allow_http: Option<bool>,
    quirks: IndexMap<Quirk, bool>,
    body: Map<String, Value>,
    without: Vec<String>,
    retries: Option<usize>,
    longest_wait_seconds: Option<Seconds>,
    longest_outage_seconds: Option<Seconds>,
    connect_seconds: Option<Seconds>,
    first_byte_seconds: Option<Seconds>,
    idle_seconds: Option<Seconds>,
    reply_bytes: Option<NonZeroUsize>,
    in_flight: Option<NonZeroUsize>,
    requests_per_minute: Option<NonZeroU64>,
    tokens_per_minute: Option<NonZeroU64>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a model's table")]
pub(super) struct ModelTable {
    price: Option<Spanned<PriceTable>>,
    window: Option<NonZeroU64>,
    same_as: Option<String>,
    body: Map<String, Value>,
    without: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table with the prices of a million `input` and `output` tokens"
)]
struct PriceTable {
    input: f64,
    output: f64,
    cached: Option<f64>,
    cache_write: Option<f64>,
    /// For a tier, the input tokens above which it applies.
    above: Option<u64>,
    #[serde(default)]
    tiers: Vec<PriceTable>,
}

impl TeamFile {
    /// Checks each model of a spec against the known providers and the file's own.
    pub(super) fn check_spec(&self, spec: &Name, source: &Source) -> Result<(), Error> {
        for part in spec.get_ref().split(',') {
            self.parse_spec(part)
                .map_err(|error| source.at(spec, error))?;
        }
        Ok(())
    }

    pub(super) fn parse_spec<'a>(&self, spec: &'a str) -> Result<Spec<'a>, Error> {
        let own = self.providers.keys().map(|name| name.get_ref().as_str());
        Spec::parse(spec, own)
    }

    pub(super) fn check_providers(&self, source: &Source) -> Result<(), Error> {
        for (name, table) in &self.providers {
            if !is_provider_name(name.get_ref()) {
                return Err(source.on_line_of(
                    name,
                    "a provider's name is ASCII letters, digits, `_` and `-`, and not `local`",
                ));
            }
            let _unused = table.provider(name, source, None, &mut Sources::default())?;
        }
        for (spec, table) in &self.models {
            self.check_spec(spec, source)?;
            if spec.get_ref().contains(',') || spec.get_ref().starts_with("local:") {
                return Err(source.at(spec, "this table is for one model of a provider"));
            }
            table
                .tune(Provider::new(Format::Chat, SOME_URL)?.model(""))
                .map_err(|error| source.at(spec, error))?;
        }
        Ok(())
    }

    pub(super) fn configure(&self, catalog: &mut Catalog, source: &Source) -> Result<(), Error> {
        for (name, table) in self.providers.clone() {
            let source = source.clone();
            let key = name.get_ref().clone();
            catalog.add_lazily(&key, move |catalog, sources| {
                table.provider(&name, &source, Some(catalog), sources)
            });
        }
        for (spec, table) in self.models.clone() {
            catalog.tune(spec.get_ref(), move |model| table.tune(model))?;
        }
        Ok(())
    }
}

impl ProviderTable {
    /// Without a catalog the variables are not looked up, and the table is only checked. Their
    /// names are added to `sources`.
    fn provider(
        &self,
        name: &Name,
        source: &Source,
        catalog: Option<&Catalog>,
        sources: &mut Sources,
    ) -> Result<Provider, Error> {
        sources
            .addresses
            .extend(names_in(self.url.iter().chain(&self.proxy)));
        sources
            .keys
            .extend(names_in(self.key.iter().chain(self.headers.values())));
        // Errors give these lines' numbers and not their text, which may hold a secret.
        let fill = |text: &Name| {
            expand(text.get_ref(), catalog).map_err(|fault| source.on_line_of(text, fault))
        };
        let address = |text: &Name| {
            fill(text).map(|url| {
                if catalog.is_none() && url != *text.get_ref() {
                    SOME_URL.into()
                } else {
                    url
                }
            })
        };
        let mut key = self.key.as_ref().map(fill).transpose()?;
        let command = self.key_command.iter().flatten().map(fill);
        let mut command = command.collect::<Result<Vec<_>, _>>()?.into_iter();
        if self.key_command.is_some() {
            if key.is_some() || command.len() == 0 {
                let rule = "`key_command` is a program and its arguments, in place of `key`";
                return Err(source.on_line_of(name, rule));
            }
            sources.keys.push(Sources::KEY_COMMAND.into());
            // A variable in the command decides what runs with the user's credentials.
            sources
                .addresses
                .extend(names_in(self.key_command.iter().flatten()));
            // Keeps a known provider's variable from being read.
            key = Some(String::new());
        }
        let known = Provider::named_at(name.get_ref(), SOME_URL);
        let mut provider = match (&self.url, known, catalog) {
            // The key in a known provider's variable is for that provider, not for an address that
            // a file names.
            (Some(url), Ok(_), _) => Provider::named_at(name.get_ref(), &address(url)?)
                .map_err(|error| source.on_line_of(url, error))?,
            (Some(url), Err(_), _) => Provider::new(Format::Chat, &address(url)?)
                .map_err(|error| source.on_line_of(url, error))?,
            (None, Ok(_), Some(catalog)) => {
                catalog.known_provider(name.get_ref(), key.as_deref(), sources)?
            }
            (None, Ok(provider), None) => provider,
            (None, Err(error), _) => {
                return Err(
                    source.on_line_of(name, format!("{error}; a new provider needs a `url`"))
                );
            }
        };
        if let Some(key) = key {
            provider = provider.api_key(key);
        }
        if let Some(program) = command.next() {
            let lifetime = self.key_seconds.map_or(KEY_LIFETIME, Duration::from);
            provider = key_command::attach(provider, program, command.collect(), lifetime);
        }
        for (header, value) in &self.headers {
            provider = provider
                .header(header, &fill(value)?)
                .map_err(|error| source.on_line_of(value, error))?;
        }
        if let Some(proxy) = &self.proxy {
            provider = provider
                .proxy(&address(proxy)?)
                .map_err(|error| source.on_line_of(proxy, error))?;
        }
        provider = provider
            .body(patch(&self.body, &self.without))
            .map_err(|error| source.on_line_of(name, error))?;
        for (quirk, is_on) in &self.quirks {
            provider = provider.quirk(*quirk, *is_on);
        }
        Ok(self.apply_settings(provider))
    }

    fn apply_settings(&self, mut provider: Provider) -> Provider {
        macro_rules! set {
            ($($key:ident => $setter:ident,)*) => {$(
                if let Some(value) = self.$key {
                    provider = provider.$setter(value.into());
                }
            )*};
        }
        set! {
            format => format,
            allow_http => allow_http,
            retries => retries,
            longest_wait_seconds => longest_wait,
            longest_outage_seconds => longest_outage,
            connect_seconds => connect_timeout,
            first_byte_seconds => first_byte_timeout,
            idle_seconds => idle_timeout,
            reply_bytes => max_reply_bytes,
            in_flight => max_in_flight,
            requests_per_minute => requests_per_minute,
            tokens_per_minute => tokens_per_minute,
        }
        provider
    }
}

impl std::fmt::Debug for ProviderTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ProviderTable").finish_non_exhaustive()
    }
}

impl ModelTable {
    fn tune(&self, model: Remote) -> Result<Remote, Error> {
        let mut model = model.body(patch(&self.body, &self.without))?;
        if let Some(spec) = &self.same_as {
            model = model.same_as(spec)?;
        }
        if let Some(tokens) = self.window {
            model = model.window(tokens.get());
        }
        if let Some(table) = self.price.as_ref().map(Spanned::get_ref) {
            if table.above.is_some() {
                return Err(Error::Config(
                    "only one of a price's `tiers` has `above`".into(),
                ));
            }
            model = model.price(table.price()?);
        }
        Ok(model)
    }
}

impl PriceTable {
    fn price(&self) -> Result<Price, Error> {
        let mut price = Price::per_million(self.input, self.output)?;
        if let Some(cached) = self.cached {
            price = price.cached(cached)?;
        }
        if let Some(cache_write) = self.cache_write {
            price = price.cache_write(cache_write)?;
        }
        for tier in &self.tiers {
            let above = tier.above.ok_or_else(|| {
                Error::Config("a tier needs `above`, a number of input tokens".into())
            })?;
            price = price.above(above, tier.price()?)?;
        }
        Ok(price)
    }
}

fn is_provider_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    (1..=64).contains(&name.len()) && name.chars().all(is_allowed) && name != "local"
}

/// `body` with a null at each path of `without`, which removes that field. TOML has no null.
fn patch(body: &Map<String, Value>, without: &[String]) -> Value {
    let mut patch = Value::from(body.clone());
    for path in without {
        let field = path.split('.').take(8).try_fold(&mut patch, |value, name| {
            (value.is_object() || value.is_null()).then(|| &mut value[name])
        });
        if let Some(field) = field {
            *field = Value::Null;
        }
    }
    patch
}
