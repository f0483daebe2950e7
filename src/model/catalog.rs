//! Turns a spec such as `ollama:llama3.2` into a model.

use std::collections::HashMap;
use std::sync::Arc;

use super::fallback::Fallback;
#[cfg(feature = "local")]
use super::local::{Local, LocalEmbedder};
use super::provider::{
    DEFAULT_ANTHROPIC_MODEL, DEFAULT_OPENAI_MODEL, PROFILES, Profile, Provider, Remote,
};
use super::recording::{Recorder, Replay};
use super::traits::{Embedder, Model};
use super::wire::Format;
use crate::Error;
use crate::clear_text::{ALLOW_HTTP, require_encryption};
use crate::util::{excerpt, suggest};

/// The suffixes of a provider's name that choose another format than its usual one.
const FORMATS: [(&str, Format); 3] = [
    ("-chat", Format::Chat),
    ("-responses", Format::Responses),
    ("-anthropic", Format::Anthropic),
];

type Variables = Box<dyn Fn(&str) -> Option<String> + Send + Sync>;
type Factory = Arc<dyn Fn(&Catalog, &mut Sources) -> Result<Provider, Error> + Send + Sync>;
type Tuning = Box<dyn Fn(Remote) -> Result<Remote, Error> + Send + Sync>;
type KeyCheck = Box<dyn Fn(&[String], &[String]) -> Result<(), Error> + Send + Sync>;

/// The names of the variables that a server's address and its secrets are taken from.
#[derive(Debug, Default)]
pub struct Sources {
    /// The variables that decide where a request goes.
    pub addresses: Vec<String>,
    /// The variables whose values are sent there as secrets.
    pub keys: Vec<String>,
}

impl Sources {
    /// Stands among the `keys` for what a provider's command prints, which has no variable.
    pub const KEY_COMMAND: &str = "key_command";
}

/// The parts of one model's spec, such as `ollama:llama3.2`.
#[derive(Debug)]
pub struct Spec<'a> {
    /// The provider's name, without a suffix that chooses the format.
    pub provider: &'a str,
    format: Option<Format>,
    /// The model's name, which may hold `:` and `/`.
    pub name: &'a str,
}

/// The model that the environment asks for: see [`Catalog::default_spec`].
pub fn from_env() -> Result<Arc<dyn Model>, Error> {
    let mut catalog = Catalog::from_env();
    catalog.get(&catalog.default_spec(None)?)
}

/// The model that `spec` names: see [`Catalog::get`].
pub fn from_spec(spec: &str) -> Result<Arc<dyn Model>, Error> {
    Catalog::from_env().get(spec)
}

/// Makes models from specs, so that those of one provider share its connections and its limits.
pub struct Catalog {
    variables: Variables,
    key_check: Option<KeyCheck>,
    factories: HashMap<String, Factory>,
    providers: HashMap<String, Provider>,
    /// By provider and name.
    tunings: HashMap<(String, String), Tuning>,
    recorder: Option<Recorder>,
    replay: Option<Replay>,
    #[cfg(feature = "local")]
    embedded: HashMap<String, Local>,
    #[cfg(feature = "local")]
    embedder: Option<LocalEmbedder>,
}

impl Catalog {
    /// A catalog that takes keys and addresses from the process's environment.
    pub fn from_env() -> Self {
        Self::new(|name| std::env::var(name).ok())
    }

    /// A catalog that asks `variables` for such values as `OPENAI_API_KEY`.
    pub fn new(variables: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Self {
        Self {
            variables: Box::new(variables),
            key_check: None,
            factories: HashMap::new(),
            providers: HashMap::new(),
            tunings: HashMap::new(),
            recorder: None,
            replay: None,
            #[cfg(feature = "local")]
            embedded: HashMap::new(),
            #[cfg(feature = "local")]
            embedder: None,
        }
    }

    /// A variable's value without the spaces around it, unless it is unset or blank.
    pub fn variable(&self, name: &str) -> Option<String> {
        (self.variables)(name)
            .map(|value| value.trim().to_owned())
            .filter(|value| !value.is_empty())
    }

    /// Lets `check` refuse a provider, or a team's MCP server, before anything is sent to it. It
    /// gets the names of the variables that the address is taken from, and then of those that
    /// the keys are taken from.
    ///
    /// It is for a host that trusts some variables less than others, such as those from a `.env`
    /// file.
    pub fn check_keys(
        &mut self,
        check: impl Fn(&[String], &[String]) -> Result<(), Error> + Send + Sync + 'static,
    ) {
        self.key_check = Some(Box::new(check));
    }

    /// Applies the host's [check](Self::check_keys) to a server that is no provider.
    pub fn check_sources(&self, sources: &Sources) -> Result<(), Error> {
        self.key_check
            .as_ref()
            .map_or(Ok(()), |check| check(&sources.addresses, &sources.keys))
    }

    /// Fails if a key for `url` would cross the internet unencrypted, unless
    /// `GREENROOM_ALLOW_HTTP` is `true`. Providers are checked without this call.
    pub fn check_encryption(&self, url: &str) -> Result<(), Error> {
        let url = reqwest::Url::parse(url)
            .map_err(|error| Error::Config(format!("the address is wrong: {error}")))?;
        if self.allows_http() {
            return Ok(());
        }
        require_encryption(&url)
    }

    fn allows_http(&self) -> bool {
        self.variable(ALLOW_HTTP)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Adds a provider for specs to name, in place of any that has the name.
    pub fn add(&mut self, name: &str, mut provider: Provider) {
        provider.label.get_or_insert_with(|| name.into());
        self.providers.insert(name.into(), provider);
    }

    /// Like [`add`](Self::add), but the provider is made when it is first needed. One that was
    /// added under the same name takes precedence. `factory` notes the variables that it reads,
    /// for [`check_keys`](Self::check_keys).
    pub fn add_lazily(
        &mut self,
        name: &str,
        factory: impl Fn(&Self, &mut Sources) -> Result<Provider, Error> + Send + Sync + 'static,
    ) {
        self.factories.insert(name.into(), Arc::new(factory));
    }

    /// Passes the model that `spec` names through `tuning`, for example to give it a
    /// [price](Remote::price).
    pub fn tune(
        &mut self,
        spec: &str,
        tuning: impl Fn(Remote) -> Result<Remote, Error> + Send + Sync + 'static,
    ) -> Result<(), Error> {
        let Spec { provider, name, .. } = self.parse(spec)?;
        self.tunings
            .insert((provider.into(), name.into()), Box::new(tuning));
        Ok(())
    }

    /// Records the calls of every model that it makes from now on.
    pub fn record(&mut self, recorder: Recorder) {
        self.recorder = Some(recorder);
    }

    /// The files that it records to and replays.
    pub fn recordings(&self) -> impl Iterator<Item = &std::path::Path> {
        let recorded = self.recorder.iter().map(|recorder| &*recorder.path);
        recorded.chain(self.replay.iter().map(|replay| &*replay.path))
    }

    /// Gives `replay` for every spec from now on, so that no key is needed.
    pub fn replay(&mut self, replay: Replay) {
        self.replay = Some(replay);
    }

    /// The first of: `GREENROOM_MODEL`; `preferred`; OpenAI's `MODEL_NAME` or `gpt-6-luna`, if
    /// `OPENAI_API_KEY` is set; `claude-haiku-5-5`, if `ANTHROPIC_API_KEY` is; the embedded
    /// model, with the feature `local`.
    pub fn default_spec(&self, preferred: Option<&str>) -> Result<String, Error> {
        if let Some(replay) = &self.replay {
            return Ok(replay.name().to_owned());
        }
        if let Some(spec) = self
            .variable("GREENROOM_MODEL")
            .or(preferred.map(str::to_owned))
        {
            return Ok(spec);
        }
        if self.variable("OPENAI_API_KEY").is_some() {
            let name = self.variable("MODEL_NAME");
            return Ok(format!(
                "openai:{}",
                name.as_deref().unwrap_or(DEFAULT_OPENAI_MODEL)
            ));
        }
        if self.variable("ANTHROPIC_API_KEY").is_some() {
            return Ok(format!("anthropic:{DEFAULT_ANTHROPIC_MODEL}"));
        }
        #[cfg(feature = "local")]
        return Ok(format!("local:{}", Local::DEFAULT));
        #[cfg(not(feature = "local"))]
        Err(Error::Config(
            "no model is configured: set OPENAI_API_KEY, ANTHROPIC_API_KEY or \
             GREENROOM_MODEL=ollama:NAME, or build with the feature `local`"
                .into(),
        ))
    }

    /// The model that `spec` names, as `PROVIDER:NAME`. Nothing is sent or downloaded yet.
    ///
    /// The provider is a [known](Provider::named) one, `azure`, `bedrock`, `vertex`, one that was
    /// [added](Self::add), or `local` for the embedded model. Its name may end in `-chat`,
    /// `-responses` or `-anthropic` to choose the format. Several specs with commas between them
    /// make a [`Fallback`].
    pub fn get(&mut self, spec: &str) -> Result<Arc<dyn Model>, Error> {
        if let Some(replay) = &self.replay {
            return Ok(Arc::new(replay.in_place_of(spec)));
        }
        let model = match spec.split_once(',') {
            None => self.one(spec)?,
            Some((first, rest)) => {
                let mut chain = Fallback::new(self.one(first)?);
                for spec in rest.split(',') {
                    chain = chain.or(self.one(spec)?);
                }
                Arc::new(chain)
            }
        };
        match &self.recorder {
            Some(recorder) => Ok(recorder.wrap_as(Some(spec), model)),
            None => Ok(model),
        }
    }

    fn one(&mut self, spec: &str) -> Result<Arc<dyn Model>, Error> {
        let named = self.parse(spec)?;
        if named.provider == "local" {
            return self.local(named.name);
        }
        let mut provider = self.provider(named.provider)?;
        if let Some(format) = named.format {
            provider = provider.format(format);
        }
        let mut model = provider.model(named.name);
        if let Some(tuning) = self
            .tunings
            .get(&(named.provider.into(), named.name.into()))
        {
            model = tuning(model)?;
        }
        Ok(Arc::new(model))
    }

    /// The embedder for long-term memory: the first of `GREENROOM_EMBEDDINGS`, `preferred` and,
    /// with the feature `local`, a multilingual MiniLM. Each is a spec as for
    /// [`get`](Self::get), or `none`.
    pub fn embedder(
        &mut self,
        preferred: Option<&str>,
    ) -> Result<Option<Arc<dyn Embedder>>, Error> {
        let spec = self
            .variable("GREENROOM_EMBEDDINGS")
            .or(preferred.map(str::to_owned));
        #[cfg(feature = "local")]
        let spec = spec.or_else(|| Some(format!("local:{}", LocalEmbedder::DEFAULT)));
        let Some(spec) = spec.filter(|spec| spec != "none") else {
            return Ok(None);
        };
        let Spec { provider, name, .. } = self.parse(&spec)?;
        if provider == "local" {
            return self.local_embedder(name).map(Some);
        }
        Ok(Some(Arc::new(self.provider(provider)?.embeddings(name))))
    }

    fn provider(&mut self, name: &str) -> Result<Provider, Error> {
        if let Some(provider) = self.providers.get(name) {
            return Ok(provider.clone());
        }
        let mut sources = Sources::default();
        let mut provider = match self.factories.get(name) {
            Some(factory) => factory(self, &mut sources)?,
            None => self.known_provider(name, None, &mut sources)?,
        };
        self.check_sources(&sources)?;
        provider.endpoint.allows_http |= self.allows_http();
        provider.endpoint.check_encryption()?;
        self.add(name, provider);
        Ok(self.providers[name].clone())
    }

    /// A known provider, configured from its variables, whose names are added to `sources`. If
    /// `key` is given, the key's variable is not used.
    pub fn known_provider(
        &self,
        name: &str,
        key: Option<&str>,
        sources: &mut Sources,
    ) -> Result<Provider, Error> {
        let profile = Profile::named(name)?;
        let provider = profile.configured(|name| self.variable(name), key.is_some())?;
        if !profile.hosts(&provider) {
            sources.addresses.push(profile.url_variable.to_owned());
        }
        if let Some(key) = key {
            return Ok(provider.api_key(key));
        }
        let key_variable = profile.key_variable(|name| self.variable(name));
        sources.keys.push(key_variable.to_owned());
        Ok(provider)
    }

    fn parse<'a>(&self, spec: &'a str) -> Result<Spec<'a>, Error> {
        let added = self.providers.keys().chain(self.factories.keys());
        Spec::parse(spec, added.map(String::as_str))
    }

    #[cfg(feature = "local")]
    fn local(&mut self, source: &str) -> Result<Arc<dyn Model>, Error> {
        let entry = self.embedded.entry(source.to_owned());
        Ok(Arc::new(
            entry.or_insert_with(|| Local::new(source)).clone(),
        ))
    }

    #[cfg(not(feature = "local"))]
    fn local(&mut self, source: &str) -> Result<Arc<dyn Model>, Error> {
        Err(needs_local(source))
    }

    #[cfg(feature = "local")]
    fn local_embedder(&mut self, source: &str) -> Result<Arc<dyn Embedder>, Error> {
        let embedder = LocalEmbedder::new(source);
        self.embedder = Some(embedder.clone());
        Ok(Arc::new(embedder))
    }

    #[cfg(not(feature = "local"))]
    fn local_embedder(&mut self, source: &str) -> Result<Arc<dyn Embedder>, Error> {
        Err(needs_local(source))
    }

    /// The embedded models made so far, for a host that wants to [load](Local::load) them
    /// ahead of use.
    #[cfg(feature = "local")]
    pub fn embedded(&self) -> impl Iterator<Item = &Local> {
        self.embedded.values()
    }

    /// The embedded embedder, if one was made, for a host that wants to
    /// [fetch](LocalEmbedder::fetch) it ahead of use.
    #[cfg(feature = "local")]
    pub fn embedded_embedder(&self) -> Option<&LocalEmbedder> {
        self.embedder.as_ref()
    }
}

impl<'a> Spec<'a> {
    /// Checks and splits `spec`. `added` names the providers that exist besides the known ones.
    pub fn parse<'b>(spec: &'a str, added: impl Iterator<Item = &'b str>) -> Result<Self, Error> {
        let mut providers: Vec<_> = added.collect();
        for profile in &PROFILES {
            providers.push(profile.name);
        }
        providers.push("local");
        let wrong = |problem: &str| {
            let spec = excerpt(spec.trim(), 80);
            Error::Config(format!(
                "the model `{spec}` {problem} (write PROVIDER:NAME, such as ollama:llama3.2)"
            ))
        };
        let parts = spec
            .split_once(':')
            .map(|(provider, name)| (provider.trim(), name.trim()));
        let (written, name) = parts
            .filter(|(_, name)| !name.is_empty())
            .ok_or_else(|| wrong("needs a provider and a name"))?;
        if providers.contains(&written) {
            return Ok(Self {
                provider: written,
                format: None,
                name,
            });
        }
        for (suffix, format) in FORMATS {
            if let Some(provider) = written.strip_suffix(suffix)
                && providers.contains(&provider)
            {
                return Ok(Self {
                    provider,
                    format: Some(format),
                    name,
                });
            }
        }
        let hint = suggest(written, providers);
        Err(wrong(&format!("has an unknown provider; {hint}")))
    }
}

#[cfg(not(feature = "local"))]
fn needs_local(source: &str) -> Error {
    Error::Config(format!(
        "the model `local:{source}` needs a build with the feature `local`"
    ))
}

impl std::fmt::Debug for Catalog {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Catalog")
            .field("providers", &self.providers)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn catalog(variables: &'static [(&str, &str)]) -> Catalog {
        Catalog::new(|name| {
            variables
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn the_default_is_the_variable_then_the_preference_then_a_key() {
        let all = catalog(&[("GREENROOM_MODEL", "ollama:a"), ("OPENAI_API_KEY", "k")]);
        assert_eq!(all.default_spec(Some("ollama:b")).unwrap(), "ollama:a");
        let keyed = catalog(&[
            ("GREENROOM_MODEL", " "),
            ("OPENAI_API_KEY", "k"),
            ("MODEL_NAME", "m"),
        ]);
        assert_eq!(keyed.default_spec(Some("ollama:b")).unwrap(), "ollama:b");
        assert_eq!(keyed.default_spec(None).unwrap(), "openai:m");
        assert_eq!(
            catalog(&[("OPENAI_API_KEY", "k")])
                .default_spec(None)
                .unwrap(),
            "openai:gpt-6-luna"
        );
        assert_eq!(
            catalog(&[("ANTHROPIC_API_KEY", "k")])
                .default_spec(None)
                .unwrap(),
            "anthropic:claude-haiku-5-5"
        );
        let bare = catalog(&[("OPENAI_API_KEY", "")]).default_spec(None);
        assert_eq!(
            bare.is_ok_and(|spec| spec.starts_with("local:")),
            cfg!(feature = "local")
        );
    }

    #[test]
    fn a_name_may_hold_colons_and_slashes() {
        assert_eq!(
            catalog(&[])
                .get("ollama:hf.co/org/model:Q8_0")
                .unwrap()
                .name(),
            "hf.co/org/model:Q8_0"
        );
    }

    #[test]
    fn a_bad_spec_says_what_is_wrong() {
        let error = |spec| catalog(&[]).get(spec).err().unwrap().to_string();
        assert!(error("olama:x").contains("the nearest valid name is `ollama`"));
        assert!(error("gpt-6-luna").contains("needs a provider and a name"));
        assert!(error("openai:").contains("needs a provider and a name"));
        assert!(error("openai:gpt-6-luna").contains("OPENAI_API_KEY"));
        assert!(error("ollama:a, azure:b").contains("AZURE_OPENAI_ENDPOINT"));
        assert!(error("ollama:a,").contains("needs a provider and a name"));
    }
}
